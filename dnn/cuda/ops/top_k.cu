#include "dnn/cuda/common/thread_group.cuh"
#include "dnn/cuda/ops/parallel.h"
#include "dnn/cuda/ops/top_k.cuh"

namespace graven::dnn::cuda {
namespace {

struct Greater {
  __device__ uint64_t operator()(uint64_t a, uint64_t b) const { return a > b ? a : b; }
};

// Like the upper half of a ranking key, for numbers of any size.
__device__ uint64_t standing_of(const Io<float>& io, int64_t at, bool largest) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  const DType dtype = io.inputs[0].dtype;
  uint64_t ordered;
  if (dtype == DType::Float64) {
    ordered = ordered_bits(io.load<double>(0, at));
  } else if (dtype == DType::Int64 || dtype == DType::UInt64) {
    ordered = static_cast<const uint64_t*>(io.inputs[0].data)[at] ^ (dtype == DType::Int64 ? kSign : 0);
  } else {
    return ranking_key(io, 0, at, 0, largest) >> 32;
  }
  return largest ? ordered : ~ordered;
}

// Of two with the same standing, the one with the greater key has the lower index.
struct Candidate {
  uint64_t standing, key;

  __device__ bool follows(const Candidate& other) const {
    return standing < other.standing || (standing == other.standing && key < other.key);
  }
};

__device__ Candidate first_of(const ThreadGroup& threads, Candidate own) {
  const uint64_t standing = threads.combine(Vector<uint64_t, 1>{own.standing}, Greater{})[0];
  return {standing,
          threads.combine(Vector<uint64_t, 1>{own.standing == standing ? own.key : 0}, Greater{})[0]};
}

__device__ void deliver(const Io<float>& io, const portable::TopK& top, int64_t line, int64_t rank,
                        int64_t index) {
  const int64_t to = top.y.line_start(line) + rank * top.y.inner;
  io.copy(0, to, 0, top.x.line_start(line) + index * top.x.inner);
  io.store(1, to, index);
}

// Of the lower halves of 64-bit numbers, or of the upper ones in the order of the lower. Ties keep their
// order.
void make_keys_of_halves(const Queue& queue, const Io<float>& io, const portable::TopK& top,
                         const uint32_t* order) {
  for_each(queue, top.x.lines() * top.x.extent, [=] __device__(int64_t item) {
    const int64_t line = item / top.x.extent, place = item - line * top.x.extent;
    const int64_t at = top.x.line_start(line) + (order != nullptr ? order[item] : place) * top.x.inner;
    io.scratch<uint64_t>()[item] =
        key_of(standing_of(io, at, top.largest) >> (order != nullptr ? 32 : 0), place);
  });
}

}  // namespace

void top_k_by_passes(const Queue& queue, const portable::TopK& top, const portable::Operands& operands) {
  const Io<float> io{operands};
  const Adjacent adjacent = top.x.inner == 1 ? Adjacent::Elements : Adjacent::Lines;
  for_each_line(queue, top.x.lines(), top.x.extent, adjacent,
                [=] __device__(const ThreadGroup& threads, int64_t line) {
                  const int64_t start = top.x.line_start(line);
                  Candidate previous{};
                  for (int rank = 0; rank < top.y.extent; ++rank) {
                    Candidate best{};
#pragma unroll 4
                    for (int64_t i = threads.rank; i < top.x.extent; i += threads.size) {
                      const Candidate next{standing_of(io, start + i * top.x.inner, top.largest),
                                           ~static_cast<uint32_t>(i)};
                      if (best.follows(next) && (rank == 0 || next.follows(previous))) best = next;
                    }
                    previous = first_of(threads, best);
                    if (threads.leads()) deliver(io, top, line, rank, index_in(previous.key));
                  }
                });
}

void top_one_in_parts(const Queue& queue, const portable::TopK& top, int64_t parts,
                      const portable::Operands& operands) {
  const Io<float> io{operands};
  const int64_t length = (top.x.extent + parts - 1) / parts;
  for_each_line(queue, top.x.lines() * parts, length, Adjacent::Elements,
                [=] __device__(const ThreadGroup& threads, int64_t part) {
                  const int64_t start = top.x.line_start(part / parts), first = part % parts * length;
                  Vector<uint64_t, 1> best{};
                  for (int64_t i = first + threads.rank; i < min(first + length, top.x.extent);
                       i += threads.size)
                    best[0] = Greater{}(best[0], ranking_key(io, 0, start + i * top.x.inner, i, top.largest));
                  best = threads.combine(best, Greater{});
                  if (threads.leads()) io.scratch<uint64_t>()[part] = best[0];
                });
  for_each_line(queue, top.x.lines(), parts, Adjacent::Elements,
                [=] __device__(const ThreadGroup& threads, int64_t line) {
                  Vector<uint64_t, 1> best{};
                  for (int64_t part = threads.rank; part < parts; part += threads.size)
                    best[0] = Greater{}(best[0], io.scratch<uint64_t>()[line * parts + part]);
                  best = threads.combine(best, Greater{});
                  if (threads.leads()) deliver(io, top, line, 0, index_in(best[0]));
                });
}

void top_k_by_sorting(const Queue& queue, const portable::TopK& top, const KeySort& sort,
                      const portable::Operands& operands) {
  const Io<float> io{operands};
  for_each(queue, sort.lines * sort.length, [=] __device__(int64_t item) {
    const int64_t line = item / sort.length, i = item - line * sort.length;
    io.scratch<uint64_t>()[item] =
        ranking_key(io, 0, top.x.line_start(line) + i * top.x.inner, i, top.largest);
  });
  const KeySort::Sorted sorted = sort.run(queue, operands.workspace);
  for_each(queue, sort.lines * sort.kept, [=] __device__(int64_t item) {
    const int64_t line = item / sort.kept, rank = item - line * sort.kept;
    deliver(io, top, line, rank, index_in(sorted.keys[line * sorted.stride + rank]));
  });
}

void top_k_by_sorting_halves(const Queue& queue, const portable::TopK& top, const KeySort& whole,
                             const portable::Operands& operands) {
  const Io<float> io{operands};
  const int64_t length = whole.length, kept = top.y.extent;
  auto* const order =
      reinterpret_cast<uint32_t*>(static_cast<std::byte*>(operands.workspace) + whole.workspace_bytes());
  make_keys_of_halves(queue, io, top, nullptr);
  const KeySort::Sorted lower = whole.run(queue, operands.workspace);
  for_each(queue, whole.lines * length, [=] __device__(int64_t item) {
    order[item] = index_in(lower.keys[item / length * lower.stride + item % length]);
  });
  make_keys_of_halves(queue, io, top, order);
  const KeySort::Sorted upper = KeySort{whole.lines, length, kept}.run(queue, operands.workspace);
  for_each(queue, whole.lines * kept, [=] __device__(int64_t item) {
    const int64_t line = item / kept, rank = item - line * kept;
    deliver(io, top, line, rank, order[line * length + index_in(upper.keys[line * upper.stride + rank])]);
  });
}

}  // namespace graven::dnn::cuda
