// Non-maximum suppression. A block takes the boxes of one class in the order of their scores, 64 at a time:
// all its threads test those against the boxes that are kept and against each other, and one then decides.
#include "dnn/cuda/launch.cuh"
#include "dnn/cuda/ops/parallel.h"
#include "dnn/cuda/ops/top_k.cuh"

namespace graven::dnn::cuda {
namespace {

using Bits = unsigned long long;  // One for each candidate.

constexpr int kCandidates = 64, kHelpers = 16, kThreads = kCandidates * kHelpers;

enum Input { Boxes, Scores, MostKept, MostOverlap, LeastScore };

struct alignas(kVectorBytes) Box {
  portable::NonMaxSuppression::Span<float> spans[2];

  // Intersection over union.
  __device__ float overlap(const Box& other) const {
    const auto meet_along = [&](int axis) {
      return (spans[axis].high > other.spans[axis].low) & (other.spans[axis].high > spans[axis].low);
    };
    if (!(meet_along(0) & meet_along(1))) return 0;
    const auto shared_along = [&](int axis) {
      return math::minimum(spans[axis].high, other.spans[axis].high) -
             math::maximum(spans[axis].low, other.spans[axis].low);
    };
    if (!(shared_along(0) > 0 && shared_along(1) > 0)) return 0;
    const float shared = __fmul_rn(shared_along(0), shared_along(1));
    return shared / (area() + other.area() - shared);
  }

  __device__ float area() const {
    return __fmul_rn(spans[0].high - spans[0].low, spans[1].high - spans[1].low);
  }
};

struct Suppression {
  portable::NonMaxSuppression sizes;
  Io<float> io;
  KeySort::Sorted sorted;
  Box* kept_boxes;
};

__global__ void __launch_bounds__(kThreads) suppression_kernel(const __grid_constant__ Suppression s) {
  __shared__ Box candidates[kCandidates];
  __shared__ Bits rivals[kCandidates];  // The earlier candidates that overlap each.
  __shared__ Bits failed, winners;
  await_inputs();
  const Io<float>& io = s.io;
  const int64_t line = blockIdx.x, boxes = s.sizes.boxes, slots = s.sizes.slots;
  const int own = threadIdx.x % kCandidates, helper = threadIdx.x / kCandidates;
  const int64_t most = min(slots, io.integer(MostKept, 0));
  const float most_overlap = io.load(MostOverlap, 0), least_score = io.load(LeastScore, 0);
  const auto box_at = [&](int64_t rank) { return index_in(s.sorted.keys[line * s.sorted.stride + rank]); };
  const auto score_at = [&](int64_t rank) { return io.load(Scores, line * boxes + box_at(rank)); };
  Box* const kept_boxes = s.kept_boxes + line * slots;
  int kept = 0;
  // NaN sorts first, and is passed over.
  for (int64_t first = 0; first < boxes && kept < most && !(score_at(first) <= least_score);
       first += kCandidates) {
    if (threadIdx.x == 0) failed = 0;
    __syncthreads();
    if (helper == 0) {
      const int64_t rank = min(first + own, boxes - 1), box = line / s.sizes.classes * boxes + box_at(rank);
      candidates[own] = {{s.sizes.span(io, box, 0), s.sizes.span(io, box, 1)}};
      rivals[own] = 0;
      if (first + own >= boxes || !(score_at(rank) > least_score)) atomicOr(&failed, Bits{1} << own);
    }
    __syncthreads();
    const Box box = candidates[own];
    bool is_covered = false;
#pragma unroll 4
    for (int slot = helper; slot < kept; slot += kHelpers)
      is_covered |= box.overlap(kept_boxes[slot]) > most_overlap;
    if (is_covered) atomicOr(&failed, Bits{1} << own);
    for (int other = helper; other < own; other += kHelpers) {
      if (box.overlap(candidates[other]) > most_overlap) atomicOr(&rivals[own], Bits{1} << other);
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      const Bits open = ~failed;
      Bits chosen = 0;
      GRAVEN_UNROLL
      for (int i = 0; i < kCandidates; ++i) chosen |= (rivals[i] & chosen) == 0 ? open & Bits{1} << i : 0;
      winners = chosen;
    }
    __syncthreads();
    const int slot = kept + __popcll(winners & ((Bits{1} << own) - 1));
    if (helper == 0 && (winners >> own & 1) != 0 && slot < most) {
      kept_boxes[slot] = box;
      io.store(0, line * slots + slot, box_at(first + own));
    }
    kept = min(int64_t{kept} + __popcll(winners), most);
  }
  for (int64_t slot = kept + threadIdx.x; slot < slots; slot += kThreads)
    io.store(0, line * slots + slot, -1);
}

}  // namespace

void suppress_boxes(const Queue& queue, const portable::NonMaxSuppression& suppression, const KeySort& sort,
                    const portable::Operands& operands) {
  const Io<float> io{operands};
  for_each(queue, sort.lines * sort.length, [=] __device__(int64_t item) {
    io.scratch<uint64_t>()[item] = ranking_key(io, Scores, item, item % sort.length, true);
  });
  auto* kept_boxes = reinterpret_cast<Box*>(static_cast<char*>(operands.workspace) + sort.workspace_bytes());
  launch(queue, suppression_kernel, {dim3(sort.lines), kThreads},
         Suppression{suppression, io, sort.run(queue, operands.workspace), kept_boxes});
}

}  // namespace graven::dnn::cuda
