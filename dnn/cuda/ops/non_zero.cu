#include "dnn/cuda/common/thread_group.cuh"
#include "dnn/cuda/ops/parallel.h"
#include "dnn/cuda/ops/portable.cuh"

namespace graven::dnn::cuda {

// As the functor does it, but with a warp for each chunk.
void find_non_zero(const Queue& queue, const portable::NonZero& search, const portable::Operands& operands) {
  const Io<double> io{operands};
  for (const bool writes : {false, true}) {
    for_each(queue, search.chunks * kWarp, [=] __device__(int64_t thread) {
      const ThreadGroup warp{kWarp, 1, static_cast<int>(thread % kWarp)};
      int64_t* const found = io.scratch<int64_t>();
      const int64_t chunk = thread / kWarp, end = min((chunk + 1) * search.chunk_size, search.elements);
      int64_t row = 0, total = 0;
      for (int64_t other = warp.rank; writes && other < search.chunks; other += kWarp) {
        row += other < chunk ? found[other] : 0;
        total += found[other];
      }
      row = warp.sum(row);
      total = warp.sum(total);
      for (int64_t first = chunk * search.chunk_size; first < end; first += kWarp) {
        const int64_t at = first + warp.rank;
        const bool is_found = at < end && io.load(0, at) != 0;
        const unsigned lanes = __ballot_sync(~0U, is_found);
        if (writes && is_found) search.write(io, row + __popc(lanes & ((1U << warp.rank) - 1)), at);
        if (writes && at < end && at >= total) search.write(io, at, 0);
        row += __popc(lanes);
      }
      if (!writes && warp.rank == 0) found[chunk] = row;
      if (writes && thread == 0) io.store(1, 0, total);
    });
  }
}

}  // namespace graven::dnn::cuda
