// A cluster takes one sample. Its blocks share out the pixels, and then the outputs of each layer.
#include "dnn/cuda/common/cluster.cuh"
#include "dnn/cuda/common/epilogue.cuh"
#include "dnn/cuda/common/thread_group.cuh"
#include "dnn/cuda/fused/squeeze_excite.h"

namespace graven::dnn::cuda {
namespace {

constexpr int kThreads = SqueezeExcite::kMaxChannels / kChunk, kMaxBlocks = 8;

#if __CUDA_ARCH__ >= 900

// Leaves the sums over this block's pixels at the start of `sums`.
__device__ void sum_pixels(const SqueezeExcite& p, float* sums) {
  constexpr int kBatch = 6;
  const int chunks = p.channels / kChunk, rows = kThreads / chunks, row = threadIdx.x / chunks;
  const int step = rows * gridDim.z;
  const __half* x = static_cast<const __half*>(p.x) + int64_t{blockIdx.x} * p.pixels * p.channels +
                    threadIdx.x % chunks * kChunk;
  Vector<float, kChunk> sum{};
  await_inputs();
#pragma unroll 1
  for (int pixel = blockIdx.z * rows + row; pixel < p.pixels && row < rows; pixel += kBatch * step) {
    const auto values = generate<kBatch>([&](int turn) {
      return load_stored<__half, kChunk>(x, min(pixel + turn * step, p.pixels - 1) * p.channels);
    });
    GRAVEN_UNROLL
    for (int turn = 0; turn < kBatch; ++turn) {
      if (pixel + turn * step < p.pixels) sum += widen(values[turn]);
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

// Calls deliver(output, value, rank) for this block's outputs, on all kGroupThreads threads that computed
// each. The first weights are on their way before await_values() makes the inputs ready.
template <int kGroupThreads, int N, class Await, class Deliver>
__device__ void apply(const SqueezeExcite::Layer& layer, const float* inputs, int count, Await await_values,
                      Deliver deliver) {
  constexpr int kBatch = 6, kStep = kGroupThreads * N;
  const ThreadGroup threads{kGroupThreads, 1, static_cast<int>(threadIdx.x % kGroupThreads)};
  const int share = (layer.outputs + gridDim.z - 1) / gridDim.z,
            end = min(layer.outputs, (blockIdx.z + 1) * share);
  const int first_output = blockIdx.z * share + threadIdx.x / kGroupThreads, first_input = threads.rank * N;
  Vector<__half, N> weights[kBatch];
  __half bias{};
  const auto fetch = [&](int output, int input) {
    if (output >= end) return;
    if (layer.epilogue.bias != nullptr) bias = static_cast<const __half*>(layer.epilogue.bias)[output];
    GRAVEN_UNROLL
    for (int turn = 0; turn < kBatch; ++turn)
      weights[turn] = load_stored<__half, N>(layer.w, output * count + min(input + turn * kStep, count - N));
  };
  fetch(first_output, first_input);
  await_values();
  // A warp stays together, for its shuffles.
  for (int output = first_output; output - static_cast<int>(threadIdx.x % kWarp / kGroupThreads) < end;
       output += kThreads / kGroupThreads) {
    Vector<float, N> sums{};
#pragma unroll 1
    for (int input = first_input; input < count && output < end; input += kBatch * kStep) {
      if (output != first_output || input != first_input) fetch(output, input);
      GRAVEN_UNROLL
      for (int turn = 0; turn < kBatch; ++turn) {
        const int at = input + turn * kStep;
        if (at < count)
          multiply_add(sums, widen(weights[turn]), *reinterpret_cast<const Vector<float, N>*>(inputs + at));
      }
    }
    // Rank 0 has always fetched the bias of this output.
    const float sum = threads.sum(sum_of(sums) + (threads.rank == 0 ? static_cast<float>(bias) : 0));
    if (output < end)
      deliver(output, activate<__half>(layer.epilogue.activation, splat<1>(sum))[0], threads.rank);
  }
}

__device__ void join_means(const SqueezeExcite& p, float* sums, float* means) {
  using Quad = Vector<float, 4>;
  for (int channel = threadIdx.x * 4; channel < p.channels; channel += kThreads * 4) {
    const auto parts = generate<kMaxBlocks>([&](int block) {
      return block < gridDim.z ? *in_block(reinterpret_cast<Quad*>(sums + channel), block) : Quad{};
    });
    const Quad total = sum_of(parts);
    store<float>(means, channel, generate<4>([&](int i) { return total[i] * p.share; }));
  }
  __syncthreads();
}

#endif

__global__ void __launch_bounds__(kThreads, 2)
    squeeze_excite_kernel(const __grid_constant__ SqueezeExcite p) {
#if __CUDA_ARCH__ >= 900
  __shared__ __align__(kVectorBytes) float sums[SqueezeExcite::kMaxChannels],
      means[SqueezeExcite::kMaxChannels], hidden[SqueezeExcite::kMaxHidden];
  sum_pixels(p, sums);
  arrive_in_cluster();
  const auto await_means = [&] {
    await_cluster();
    join_means(p, sums, means);
  };
  apply<kWarp, kChunk>(p.squeeze, means, p.channels, await_means, [&](int output, float value, int rank) {
    if (rank < gridDim.z) *in_block(hidden + output, rank) = value;
  });
  arrive_in_cluster();
  const auto await_hidden = [] { await_cluster(); };
  const auto write = [&](int output, float value, int rank) {
    if (rank == 0) store<__half>(p.y, int64_t{blockIdx.x} * p.excite.outputs + output, value);
  };
  const int count = p.squeeze.outputs;
  count % 4 == 0 ? apply<2, 4>(p.excite, hidden, count, await_hidden, write)
                 : apply<2, 1>(p.excite, hidden, count, await_hidden, write);
#endif
}

}  // namespace

void run(const Queue& queue, const SqueezeExcite& p) {
  const unsigned blocks =
      std::bit_floor<unsigned>(std::clamp(queue.hardware.multiprocessors / p.batch, 1, kMaxBlocks));
  // Larger clusters do not all find room at once, unless they may share multiprocessors.
  launch(queue, squeeze_excite_kernel,
         {.blocks = dim3(p.batch, 1, blocks),
          .threads = kThreads,
          .cluster_depth = blocks,
          .spreads = blocks <= 2},
         p);
}

}  // namespace graven::dnn::cuda
