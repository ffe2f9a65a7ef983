#include <bit>
#include <utility>

#include "dnn/cuda/launch.cuh"
#include "dnn/cuda/ops/key_sort.h"

namespace graven::dnn::cuda {
namespace {

constexpr int kSlots = 2048, kThreads = 512;  // Of a block.
constexpr int kMostMerged = 8;

// The sorted runs of one line, each filled up with zeros.
struct Runs {
  int count, length;

  int64_t keys() const { return int64_t{count} * length; }
  __host__ __device__ int fan_in() const { return count < kMostMerged ? count : kMostMerged; }
  Runs merged(int64_t kept) const {
    return {static_cast<int>(blocks_for(count, fan_in())),
            static_cast<int>(std::min(kept, int64_t{length} * fan_in()))};
  }
};

int chunk_of(const KeySort& sort) {
  return static_cast<int>(std::min<uint64_t>(std::bit_ceil<uint64_t>(sort.length), kSlots));
}

Runs first_runs(const KeySort& sort) {
  return {static_cast<int>(blocks_for(sort.length, chunk_of(sort))),
          static_cast<int>(std::min<int64_t>(sort.kept, chunk_of(sort)))};
}

// In keys. The launches go back and forth between two such.
int64_t buffer_size(const KeySort& sort) {
  int64_t most = sort.length;
  for (Runs runs = first_runs(sort);; runs = runs.merged(sort.kept)) {
    most = std::max(most, runs.keys());
    if (runs.count == 1) return sort.lines * most;
  }
}

// A bitonic network. A block takes several chunks if they are short.
__global__ void __launch_bounds__(kThreads)
    sort_chunks_kernel(KeySort sort, int chunk, Runs runs, const uint64_t* from, uint64_t* to) {
  __shared__ uint64_t keys[kSlots];
  const int64_t first_run = int64_t{blockIdx.x} * (kSlots / chunk), all_runs = sort.lines * runs.count;
  await_inputs();
  for (int slot = threadIdx.x; slot < kSlots; slot += kThreads) {
    const int64_t run = first_run + slot / chunk, at = run % runs.count * chunk + slot % chunk;
    keys[slot] = run < all_runs && at < sort.length ? from[run / runs.count * sort.length + at] : 0;
  }
  for (int size = 2; size <= chunk; size *= 2) {
    for (int stride = size / 2; stride > 0; stride /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; pair < kSlots / 2; pair += kThreads) {
        const int left = 2 * pair - (pair & (stride - 1)), right = left + stride;
        const uint64_t a = keys[left], b = keys[right];
        const bool descends = size == chunk || (left & size) == 0;
        if ((a < b) == descends) keys[left] = b, keys[right] = a;
      }
    }
  }
  __syncthreads();
  for (int slot = threadIdx.x; slot < kSlots; slot += kThreads) {
    const int64_t run = first_run + slot / chunk;
    if (run < all_runs && slot % chunk < runs.length) to[run * runs.length + slot % chunk] = keys[slot];
  }
}

// Each key finds its place by counting, in every other run of its group, those that come before it. Runs of
// zeros fill up the last group.
void merge(const Queue& queue, int64_t lines, Runs runs, Runs merged, const uint64_t* from, uint64_t* to) {
  for_each(queue, lines * merged.count * runs.fan_in() * runs.length, [=] __device__(int64_t index) {
    const int64_t run = index / runs.length, group = run / runs.fan_in(), line = group / merged.count;
    const int own = run - group * runs.fan_in(), first = (group - line * merged.count) * runs.fan_in();
    const uint64_t* members = from + (line * runs.count + first) * runs.length;
    const auto key_at = [&](int member, int at) {
      return first + member < runs.count ? members[int64_t{member} * runs.length + at] : 0;
    };
    int64_t rank = index - run * runs.length;
    const uint64_t key = key_at(own, rank);
    for (int other = 0; other < runs.fan_in() && rank < merged.length; ++other) {
      int low = 0;
      for (int high = other == own ? 0 : runs.length; low < high;) {
        const int middle = low + (high - low) / 2;
        const uint64_t theirs = key_at(other, middle);
        theirs > key || (theirs == key && other < own) ? low = middle + 1 : high = middle;
      }
      rank += low;
    }
    if (rank < merged.length) to[group * merged.length + rank] = key;
  });
}

}  // namespace

int64_t KeySort::workspace_bytes() const {
  return 2 * buffer_size(*this) * int64_t{sizeof(uint64_t)};
}

KeySort::Sorted KeySort::run(const Queue& queue, void* workspace) const {
  uint64_t* spare = static_cast<uint64_t*>(workspace);
  uint64_t* sorted = spare + buffer_size(*this);
  const int chunk = chunk_of(*this);
  Runs runs = first_runs(*this);
  launch(queue, sort_chunks_kernel, {blocks_for(lines * runs.count, kSlots / chunk), kThreads}, *this, chunk,
         runs, static_cast<const uint64_t*>(spare), sorted);
  for (; runs.count > 1; runs = runs.merged(kept)) {
    merge(queue, lines, runs, runs.merged(kept), sorted, spare);
    std::swap(sorted, spare);
  }
  return {sorted, runs.length};
}

}  // namespace graven::dnn::cuda
