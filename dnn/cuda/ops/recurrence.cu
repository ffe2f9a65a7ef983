#include <cuda/atomic>

#include "dnn/cuda/common/thread_group.cuh"
#include "dnn/cuda/ops/portable.cuh"
#include "dnn/cuda/ops/recurrence.h"

namespace graven::dnn::cuda {
namespace {

using Plan = PersistentRecurrence;
using Layer = portable::Recurrence;
constexpr int kThreads = Plan::kThreads, kSamples = Plan::kSamples, kGates = Layer::kMostGates;

// Brings the values of all blocks into shared memory. A value travels in one word with the number of its
// round, so a reader waits for the word itself, and no barrier spans the grid. Rounds alternate between two
// buffers: no block can be two rounds ahead of another, whose values it needs.
class Exchange {
 public:
  __device__ Exchange(const Plan& p, uint64_t* words, int first_sample, float* rows)
      : p_(p),
        size_(p.layer.size),
        count_(min(p.samples, static_cast<int>(p.layer.batch) - first_sample) * size_),
        words_(words + first_sample * size_),
        rows_(rows) {}

  // `place` counts the cells of the block's samples. It is negative for a thread that has none.
  __device__ void publish(int place, float value) {
    const uint64_t word = uint64_t{++round_} << 32 | __float_as_uint(value);
    if (place >= 0) Shared(buffer()[place]).store(word, kRelaxed);
  }

  // Waits for what all blocks have published.
  __device__ void collect() {
    constexpr int kBatch = 8;
    uint64_t* const words = buffer();
    __syncthreads();
    for (int first = threadIdx.x; first < count_; first += kBatch * kThreads) {
      Vector<uint64_t, kBatch> read;
      for (bool is_whole = false; !is_whole;) {
        read = generate<kBatch>([&](int i) -> uint64_t {
          return first + i * kThreads < count_ ? Shared(words[first + i * kThreads]).load(kRelaxed)
                                               : uint64_t{round_} << 32;
        });
        is_whole = sum_of(generate<kBatch>([&](int i) { return read[i] >> 32 == round_ ? 1 : 0; })) == kBatch;
      }
      GRAVEN_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const int at = first + i * kThreads;
        if (at >= count_) break;
        rows_[p_.padded_size == size_ ? at : at + at / size_ * (p_.padded_size - size_)] =
            __uint_as_float(static_cast<uint32_t>(read[i]));
      }
    }
    __syncthreads();
  }

 private:
  using Shared = ::cuda::atomic_ref<uint64_t, ::cuda::thread_scope_device>;
  static constexpr auto kRelaxed = ::cuda::memory_order_relaxed;

  __device__ uint64_t* buffer() const { return words_ + round_ % 2 * p_.layer.batch * size_; }

  const Plan& p_;
  int size_, count_;
  uint64_t* words_;
  float* rows_;
  uint32_t round_ = 0;
};

// Of the gates from kBegin to kEnd, for one cell of a few samples. The thread of rank i gets those of
// sample i.
template <int kBegin, int kEnd>
__device__ __forceinline__ void multiply(const Plan& p, const ThreadGroup& group, const float* weights,
                                         const float* rows, float (&products)[kGates]) {
  constexpr int N = kLanes<float>, kCount = kEnd - kBegin;
  Vector<float, kSamples> sums[kCount] = {};
  for (int k = group.rank * N; k < p.padded_size; k += group.size * N) {
    const auto hidden =
        generate<kSamples>([&](int i) { return load<float, N>(rows, i * p.padded_size + k); });
    GRAVEN_UNROLL
    for (int gate = 0; gate < kCount; ++gate) {
      const auto weight = load<float, N>(weights, (kBegin + gate) * p.padded_size + k);
      GRAVEN_UNROLL
      for (int i = 0; i < kSamples * N; ++i) sums[gate][i / N] += weight[i % N] * hidden[i / N][i % N];
    }
  }
  // In each of two swaps a lane gives away half of its samples.
  static_assert(kSamples == 4);
  const auto swapped = [&](float even, float odd, int bit) {
    const bool is_odd = (group.rank & bit) != 0;
    return (is_odd ? odd : even) + __shfl_xor_sync(~0U, is_odd ? even : odd, bit);
  };
  auto own = generate<kCount>([&](int gate) {
    return swapped(swapped(sums[gate][0], sums[gate][1], 1), swapped(sums[gate][2], sums[gate][3], 1), 2);
  });
  for (int mask = kSamples; mask < group.size; mask *= 2)
    own = generate<kCount>([&](int gate) { return own[gate] + __shfl_xor_sync(~0U, own[gate], mask); });
  GRAVEN_UNROLL
  for (int gate = 0; gate < kCount; ++gate) products[kBegin + gate] = own[gate];
}

// With the usual activations known to the compiler, the gates are computed side by side.
__device__ __forceinline__ void update(const Layer& layer, const Layer::Terms<float>& terms, float& hidden,
                                       float& memory) {
  using enum schema::ActivationKind;
  if (layer.gate.kind != Sigmoid || layer.candidate.kind != Tanh ||
      (layer.cell == Layer::Cell::Lstm && layer.output.kind != Tanh))
    return layer.update(terms, hidden, memory);
  Layer usual = layer;
  usual.gate = {Sigmoid};
  usual.candidate = usual.output = {Tanh};
  usual.update(terms, hidden, memory);
}

// All steps of the block's cells, for the samples from `first_sample` on. A step is bound by the latency of
// its instructions, so the compiler gets to know the kind of cell.
template <Layer::Cell kCell, int kGateCount>
__device__ void run_samples(const Plan& p, const Io<float>& io, int first_sample, const float* weights,
                            float* rows) {
  Layer layer = p.layer;
  layer.cell = kCell;
  layer.gates = kGateCount;
  const int steps = layer.steps, batch = layer.batch, size = layer.size;
  const ThreadGroup group{p.lanes, 1, static_cast<int>(threadIdx.x) % p.lanes};
  const int cell = threadIdx.x / p.lanes % p.cells, first_row = threadIdx.x / p.lanes / p.cells * kSamples;
  const int z = blockIdx.x * p.cells + cell, sample = first_sample + first_row + group.rank;
  const bool owns = group.rank < kSamples && sample < batch && z < size,
             is_lstm = layer.cell == Layer::Cell::Lstm;
  const int item = sample * size + z, place = owns ? item - first_sample * size : -1;

  float hidden = owns ? io.load(Layer::State, item) : 0;
  float memory = owns && is_lstm ? io.load(Layer::State, batch * size + item) : 0;
  const int64_t length = owns ? io.integer(Layer::Lengths, sample) : 0;
  io.check(length, steps + 1);
  Exchange exchange(p, io.scratch<uint64_t>(), first_sample, rows);
  const float* const own_weights = weights + cell * kGateCount * p.padded_size;
  const float* const own_rows = rows + first_row * p.padded_size;
  exchange.publish(place, hidden);
  for (int count = 0; count < steps; ++count) {
    const int step = p.reverse ? steps - 1 - count : count;
    Layer::Terms<float> terms{};
    if (owns) terms = layer.given_terms(io, step * batch + sample, z);
    // The last gate of this kind of GRU reads the state after its reset.
    constexpr int kEarlyGates = kCell == Layer::Cell::Gru ? 2 : kGateCount;
    exchange.collect();
    multiply<0, kEarlyGates>(p, group, own_weights, own_rows, terms.product);
    if constexpr (kEarlyGates < kGateCount) {
      exchange.publish(place, layer.reset_gate(terms) * hidden);
      exchange.collect();
      multiply<kEarlyGates, kGateCount>(p, group, own_weights, own_rows, terms.product);
    }
    if (step < length) update(layer, terms, hidden, memory);
    // The state travels while the results are stored and the next terms are read.
    if (count + 1 < steps) exchange.publish(place, hidden);
    if (!owns) continue;
    io.store(0, step * batch * size + item, step < length ? hidden : 0);
    if (is_lstm) io.store(2, step * batch * size + item, memory);
  }
  if (owns) io.store(1, item, hidden);
  if (owns && is_lstm) io.store(1, batch * size + item, memory);
}

template <Layer::Cell kCell, int kGateCount>
__global__ void __launch_bounds__(kThreads, 2)
    recurrence_kernel(const __grid_constant__ Plan p, const __grid_constant__ Io<float> io) {
  extern __shared__ __align__(kVectorBytes) float floats[];
  const int size = p.layer.size, gates = p.layer.gates;
  float* const rows = floats + p.cells * gates * p.padded_size;
  await_inputs();
  for (int row = threadIdx.x / kWarp; row < p.cells * gates + p.samples; row += kThreads / kWarp) {
    const int z = blockIdx.x * p.cells + row / gates;
    const int weights = row < p.cells * gates && z < size ? size : 0;
#pragma unroll 8
    for (int k = threadIdx.x % kWarp; k < p.padded_size; k += kWarp)
      floats[row * p.padded_size + k] =
          k < weights ? io.load(Layer::Weights, (row % gates * size + z) * size + k) : 0;
  }
  for (int first = blockIdx.y * p.samples; first < p.layer.batch; first += gridDim.y * p.samples)
    run_samples<kCell, kGateCount>(p, io, first, floats, rows);
}

auto kernel_for(Layer::Cell cell) {
  using enum Layer::Cell;
  switch (cell) {
    case Simple: return recurrence_kernel<Simple, 1>;
    case Gru: return recurrence_kernel<Gru, 3>;
    case GruResetAfter: return recurrence_kernel<GruResetAfter, 3>;
    default: return recurrence_kernel<Lstm, 4>;
  }
}

}  // namespace

void run(const Queue& queue, const PersistentRecurrence& p, const portable::Operands& operands) {
  auto* const words = static_cast<uint64_t*>(operands.workspace);
  for_each(queue, p.workspace_words(), [=] __device__(int64_t index) { words[index] = 0; });
  launch(queue, kernel_for(p.layer.cell),
         {.blocks = dim3(p.blocks_across, p.blocks_down),
          .threads = kThreads,
          .shared_bytes = static_cast<int>(p.shared_bytes()),
          .is_cooperative = true},
         p, Io<float>{operands, {queue.fault}});
}

}  // namespace graven::dnn::cuda
