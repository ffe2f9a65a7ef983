#include "dnn/cuda/recording.h"

#include <algorithm>
#include <unordered_set>

#include "dnn/cuda/driver.h"

namespace graven::dnn::cuda {
namespace {

using Nodes = CudaStream::Nodes;
constexpr const char* kInspecting = "inspecting a graph";

bool is_kernel(cudaGraphNode_t node) {
  cudaGraphNodeType type{};
  check(cudaGraphNodeGetType(node, &type), kInspecting);
  return type == cudaGraphNodeTypeKernel;
}

// Walks back from the end of a piece to those of earlier ones.
GraphRecording::Sequence sequence_of(Nodes last, const std::unordered_set<cudaGraphNode_t>& earlier) {
  std::vector<GraphRecording::Launch> launches;
  while (!std::ranges::all_of(last, [&](cudaGraphNode_t node) { return earlier.contains(node); })) {
    cudaGraphNode_t node = last[0];
    if (last.size() > 1 || !is_kernel(node)) return std::nullopt;
    size_t count = 0;
    check(cudaGraphNodeGetDependencies(node, nullptr, nullptr, &count), kInspecting);
    last.resize(count);
    std::vector<cudaGraphEdgeData> edges(count);
    if (count > 0) check(cudaGraphNodeGetDependencies(node, last.data(), edges.data(), &count), kInspecting);
    const auto is_early = [](const cudaGraphEdgeData& edge) {
      return edge.type != cudaGraphDependencyTypeDefault;
    };
    launches.push_back({node, std::ranges::any_of(edges, is_early)});
  }
  return launches;
}

std::vector<GraphRecording::Sequence> sequences_of(const CudaStream::Capture& capture) {
  std::vector<GraphRecording::Sequence> sequences;
  std::unordered_set<cudaGraphNode_t> earlier;
  for (const Nodes& ends : capture.piece_ends) {
    sequences.push_back(sequence_of(ends, earlier));
    earlier.insert(ends.begin(), ends.end());
  }
  return sequences;
}

std::array<unsigned, 3> cluster_of(cudaGraphNode_t node) {
  cudaLaunchAttributeValue value{};
  check(cudaGraphKernelNodeGetAttribute(node, cudaLaunchAttributeClusterDimension, &value), kInspecting);
  return {value.clusterDim.x, value.clusterDim.y, value.clusterDim.z};
}

}  // namespace

GraphRecording::GraphRecording(CudaStream::Capture capture, CudaStream& stream)
    : capture_(std::move(capture)), stream_(stream) {
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiateWithFlags(&executable, capture_.graph.get(), 0), "instantiating a graph");
  executable_.reset(executable);
}

bool GraphRecording::update(const CudaStream::Capture& capture) {
  cudaGraphExecUpdateResultInfo outcome{};
  const cudaError_t status = cudaGraphExecUpdate(executable_.get(), capture.graph.get(), &outcome);
  if (status == cudaErrorGraphExecUpdateFailure) {
    cudaGetLastError();
    return false;
  }
  check(status, "updating a graph");
  return true;
}

// The pieces are captured into a graph of their own, from which the executable takes each kernel's arguments.
bool GraphRecording::revise(std::span<const size_t> pieces, FunctionRef<void(size_t piece)> enqueue) {
  if (sequences_.empty()) sequences_ = sequences_of(capture_);
  const CudaStream::Capture fresh = stream_.capture([&] {
    // Only after another kernel does the first show whether it starts early.
    stream_.record_piece({}, [&] { stall(stream_.queue(), 0); });
    for (size_t index = 0; index < pieces.size(); ++index)
      stream_.record_piece({&index, 1}, [&] { enqueue(pieces[index]); });
  });
  const std::vector<Sequence> fresh_sequences = sequences_of(fresh);
  for (size_t index = 0; index < pieces.size(); ++index) {
    const Sequence &before = sequences_.at(pieces[index]), &after = fresh_sequences[1 + index];
    if (!before || !after ||
        !std::ranges::equal(*before, *after, std::bind_front(&GraphRecording::replace, this)))
      return false;
  }
  return true;
}

// Unlike the runtime's functions, the driver's know the kernels of libraries and generated ones.
bool GraphRecording::replace(const Launch& old, const Launch& fresh) {
  static auto* const get =
      driver_function<decltype(cuGraphKernelNodeGetParams)>("cuGraphKernelNodeGetParams");
  static auto* const set =
      driver_function<decltype(cuGraphExecKernelNodeSetParams)>("cuGraphExecKernelNodeSetParams");
  if ((old.starts_early && !fresh.starts_early) || cluster_of(old.node) != cluster_of(fresh.node))
    return false;
  CUDA_KERNEL_NODE_PARAMS params{};
  return get(fresh.node, &params) == CUDA_SUCCESS &&
         set(executable_.get(), old.node, &params) == CUDA_SUCCESS;
}

void GraphRecording::replay() {
  check(cudaGraphLaunch(executable_.get(), stream_.queue().stream), "launching a graph");
}

}  // namespace graven::dnn::cuda
