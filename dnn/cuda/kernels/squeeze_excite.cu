// A cluster takes one sample. Its blocks share out the cells, and then the outputs of each layer.
#include "dnn/cuda/kernels/cluster.cuh"
#include "dnn/cuda/kernels/epilogue.cuh"
#include "dnn/cuda/kernels/squeeze_excite.h"
#include "dnn/cuda/kernels/team.cuh"

namespace graven::dnn::cuda {
namespace {

constexpr int kChunk = kLanes<__half>, kThreads = SqueezeExcite::kMaxChannels / kChunk, kMaxBlocks = 8;

#if __CUDA_ARCH__ >= 900

// Leaves the sums over this block's cells at the start of `sums`.
__device__ void sum_cells(const SqueezeExcite& p, float* sums) {
  constexpr int kBatch = 6;
  const int chunks = p.channels / kChunk, rows = kThreads / chunks, row = threadIdx.x / chunks;
  const int step = rows * gridDim.z;
  const __half* x = static_cast<const __half*>(p.x) + int64_t{blockIdx.x} * p.cells * p.channels +
                    threadIdx.x % chunks * kChunk;
  Vector<float, kChunk> sum{};
  await_inputs();
#pragma unroll 1
  for (int cell = blockIdx.z * rows + row; cell < p.cells && row < rows; cell += kBatch * step) {
    const auto values = generate<kBatch>([&](int turn) {
      return load_stored<__half, kChunk>(x, min(cell + turn * step, p.cells - 1) * p.channels);
    });
    GRAVEN_UNROLL
    for (int turn = 0; turn < kBatch; ++turn) {
      if (cell + turn * step < p.cells) sum += widen(values[turn]);
    }
  }
  auto* partials = reinterpret_cast<Vector<float, kChunk>*>(sums);
  partials[threadIdx.x] = sum;
  for (int left = rows; left > 1;) {
    const int kept = (left + 3) / 4;
    __syncthreads();
    if (row < kept) {
      for (int other = kept; row + other < left; other += kept) sum += partials[threadIdx.x + other * chunks];
      partials[threadIdx.x] = sum;
    }
    left = kept;
  }
}

// Calls deliver(output, value, member) for this block's outputs, on all kTeam threads that computed each.
template <int kTeam, int N, class Deliver>
__device__ void apply(const SqueezeExcite::Layer& layer, const float* inputs, int count, Deliver deliver) {
  const Team team{kTeam, 1, static_cast<int>(threadIdx.x % kTeam)};
  const int share = (layer.outputs + gridDim.z - 1) / gridDim.z,
            end = min(layer.outputs, (blockIdx.z + 1) * share);
  for (int first = blockIdx.z * share + threadIdx.x / kWarp * (kWarp / kTeam); first < end;
       first += kThreads / kTeam) {
    const int own = first + threadIdx.x % kWarp / kTeam, output = min(own, end - 1);
    const float bias = layer.epilogue.bias != nullptr ? load<__half>(layer.epilogue.bias, output) : 0;
    Vector<float, N> sums{};
#pragma unroll 6
    for (int i = team.member * N; i < count; i += kTeam * N)
      multiply_add(sums, load<__half, N>(layer.w, output * count + i),
                   *reinterpret_cast<const Vector<float, N>*>(inputs + i));
    const float value =
        activate<__half>(layer.epilogue.activation, splat<1>(team.sum(sum_of(sums)) + bias))[0];
    if (own < end) deliver(output, value, team.member);
  }
}

#endif

__global__ void __launch_bounds__(kThreads, 2)
    squeeze_excite_kernel(const __grid_constant__ SqueezeExcite p) {
#if __CUDA_ARCH__ >= 900
  __shared__ __align__(kVectorBytes) float sums[SqueezeExcite::kMaxChannels],
      means[SqueezeExcite::kMaxChannels], hidden[SqueezeExcite::kMaxHidden];
  sum_cells(p, sums);
  synchronize_cluster();
  for (int channel = threadIdx.x * 4; channel < p.channels; channel += kThreads * 4) {
    using Quad = Vector<float, 4>;
    Quad total{};
    GRAVEN_UNROLL
    for (int block = 0; block < kMaxBlocks; ++block) {
      if (block < gridDim.z) total += *in_block(reinterpret_cast<Quad*>(sums + channel), block);
    }
    store<float>(means, channel, generate<4>([&](int i) { return total[i] * (1.F / p.cells); }));
  }
  __syncthreads();
  apply<kWarp, kChunk>(p.squeeze, means, p.channels, [&](int output, float value, int member) {
    if (member < gridDim.z) *in_block(hidden + output, member) = value;
  });
  synchronize_cluster();
  const auto write = [&](int output, float value, int member) {
    if (member == 0) store<__half>(p.y, int64_t{blockIdx.x} * p.excite.outputs + output, value);
  };
  const int count = p.squeeze.outputs;
  count % 4 == 0 ? apply<2, 4>(p.excite, hidden, count, write) : apply<2, 1>(p.excite, hidden, count, write);
#endif
}

}  // namespace

void run(const Queue& queue, const SqueezeExcite& p) {
  const unsigned blocks =
      std::bit_floor<unsigned>(std::clamp(2 * queue.hardware.multiprocessors / p.batch, 1, kMaxBlocks));
  launch(queue, squeeze_excite_kernel, {dim3(p.batch, 1, blocks), kThreads, 0, blocks}, p);
}

}  // namespace graven::dnn::cuda
