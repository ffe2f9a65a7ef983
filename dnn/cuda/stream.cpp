#include "dnn/cuda/stream.h"

#include <set>

#include "dnn/cuda/recording.h"
#include "dnn/portable/host.h"

namespace graven::dnn::cuda {
namespace {

// The handle that `create` writes to its first argument.
template <class Owner, class Create, class... Args>
Owner make(const char* action, Create create, Args... args) {
  typename Owner::pointer handle = nullptr;
  check(create(&handle, args...), action);
  return Owner(handle);
}

}  // namespace

CudaStream::CudaStream(int ordinal, const Hardware& hardware)
    : ordinal_(ordinal), queue_{.hardware = hardware} {
  const DeviceScope scope(ordinal);
  own_ = make<decltype(own_)>("creating a stream", cudaStreamCreateWithFlags, cudaStreamNonBlocking);
  for (Event* event : {&start_, &stop_})
    *event = make<Event>("creating an event", cudaEventCreateWithFlags, cudaEventDefault);
  queue_.stream = own_.get();
}

void CudaStream::copy(void* to, const void* from, int64_t bytes) {
  if (bytes == 0) return;
  const DeviceScope scope(ordinal_);
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, queue_.stream), "copying a tensor");
}

void CudaStream::synchronize() {
  const DeviceScope scope(ordinal_);
  check(cudaStreamSynchronize(queue_.stream), "running the kernels");
  if (!fault_ || fault_->extent < 0) return;
  const IndexFault fault = std::exchange(*fault_, {});
  portable::refuse_index(fault.index, fault.extent);
}

double CudaStream::time(FunctionRef<void()> enqueue) {
  constexpr int kHostHeadStart = 50;  // Microseconds; without it, a short kernel measures the host.
  const DeviceScope scope(ordinal_);
  stall(queue_, kHostHeadStart);
  check(cudaEventRecord(start_.get(), queue_.stream), "recording an event");
  enqueue();
  check(cudaEventRecord(stop_.get(), queue_.stream), "recording an event");
  synchronize();
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start_.get(), stop_.get()), "reading a timer");
  return milliseconds / 1e3;
}

void CudaStream::enter(FunctionRef<void()> work) {
  const DeviceScope scope(ordinal_);
  try {
    work();
  } catch (...) {
    // Nothing of the failed run may go on to use the caller's memory, or to fail the next run.
    warn_on_failure(cudaStreamSynchronize(queue_.stream), "ending a failed run");
    if (fault_) *fault_ = {};
    throw;
  }
}

RecordingPtr CudaStream::record(FunctionRef<void()> enqueue, RecordingPtr outdated) {
  const DeviceScope scope(ordinal_);
  Capture captured = capture(enqueue);
  if (outdated && static_cast<GraphRecording&>(*outdated).update(captured)) return outdated;
  return std::make_unique<GraphRecording>(std::move(captured), *this);
}

// Always on our own stream, since a borrowed one may be the default stream, which cannot be captured.
CudaStream::Capture CudaStream::capture(FunctionRef<void()> enqueue) {
  check(cudaStreamBeginCapture(own_.get(), cudaStreamCaptureModeRelaxed), "starting a capture");
  cudaStream_t outer = std::exchange(queue_.stream, own_.get());
  queue_.walks_back = false;
  std::exception_ptr failure;
  try {
    enqueue();
    Nodes ends = frontier();
    for (const Nodes& piece : piece_ends_) ends.insert(ends.end(), piece.begin(), piece.end());
    set_frontier(std::move(ends));  // A capture must end with its branches joined.
  } catch (...) {
    failure = std::current_exception();
  }
  Capture result{.piece_ends = std::exchange(piece_ends_, {})};
  cudnn_piece_.reset();
  queue_.stream = outer;
  cudaGraph_t captured = nullptr;
  const cudaError_t status = cudaStreamEndCapture(own_.get(), &captured);
  result.graph.reset(captured);
  if (failure) {
    cudaGetLastError();
    std::rethrow_exception(failure);
  }
  check(status, "ending a capture");
  return result;
}

CudaStream::Nodes CudaStream::frontier() const {
  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* nodes = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  size_t count = 0;
  check(cudaStreamGetCaptureInfo(own_.get(), &status, nullptr, nullptr, &nodes, &edges, &count),
        "inspecting a capture");
  return {nodes, nodes + count};
}

void CudaStream::set_frontier(Nodes nodes) {
  std::set<cudaGraphNode_t> seen;
  std::erase_if(nodes, [&](cudaGraphNode_t node) { return !seen.insert(node).second; });
  check(cudaStreamUpdateCaptureDependencies(own_.get(), nodes.data(), nullptr, nodes.size(),
                                            cudaStreamSetCaptureDependencies),
        "ordering a capture");
}

void CudaStream::record_piece(std::span<const size_t> after, FunctionRef<void()> enqueue) {
  Nodes awaited;
  for (size_t piece : after)
    awaited.insert(awaited.end(), piece_ends_[piece].begin(), piece_ends_[piece].end());
  set_frontier(std::move(awaited));
  piece_ends_.emplace_back();
  enqueue();
  piece_ends_.back() = frontier();
}

void CudaStream::borrow(void* native) {
  if (native == queue_.stream) return;
  synchronize();  // Runs share the arena, so they must not overlap.
  queue_.stream = static_cast<cudaStream_t>(native);
}

void CudaStream::hand_over() {
  if (queue_.stream == own_.get() || fault_) synchronize();
}

std::shared_ptr<cudnnContext>& CudaStream::claim_cudnn_handle() {
  if (!piece_ends_.empty()) {
    if (const std::optional<size_t> earlier = std::exchange(cudnn_piece_, piece_ends_.size() - 1)) {
      Nodes awaited = frontier();
      awaited.insert(awaited.end(), piece_ends_[*earlier].begin(), piece_ends_[*earlier].end());
      set_frontier(std::move(awaited));
    }
  }
  return cudnn_;
}

void CudaStream::expect_faults() {
  if (fault_) return;
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, sizeof(IndexFault), cudaHostAllocMapped), "allocating pinned memory");
  fault_ = decltype(fault_)(new (memory) IndexFault);
  queue_.fault = fault_.get();
}

}  // namespace graven::dnn::cuda
