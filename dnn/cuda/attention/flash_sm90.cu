// A block goes through jobs of 128 queries, 16 to a warp. Its two warpgroups share a ring of keys and values,
// which the first warp keeps filled across the ends of jobs. Each warp moves its own queries and results.
#include "dnn/cuda/attention/by_rows.cuh"
#include "dnn/cuda/attention/online_softmax.cuh"
#include "dnn/cuda/common/divisor.cuh"
#include "dnn/cuda/common/shared_memory.cuh"
#include "dnn/cuda/common/tma.cuh"
#include "dnn/cuda/common/wgmma.cuh"

namespace graven::dnn::cuda {
namespace {

constexpr int kWarpQueries = AttentionMaps::kQueries, kKeys = AttentionMaps::kKeys;
constexpr int kWarps = 8, kGroupQueries = 4 * kWarpQueries, kQueries = kWarps * kWarpQueries;
// A stage is filled again two steps after its use, so that one warpgroup seldom waits for the other.
constexpr int kStages = 5, kAhead = kStages - 2;
constexpr int kPanelColumns = kRowBytes / sizeof(__half);

struct Jobs {
  AttentionMaps maps;
  Attention a;
  Divisor down, heads, heads_per_key;
  int count;
};

// Rows lie in panels of 64 columns.
template <int kSize>
struct Shared {
  static constexpr int kPanels = kSize / kPanelColumns, kResidents = 2 / kPanels;

  template <int kRows>
  using Rows = char[kPanels][kRows * kRowBytes];

  Rows<kKeys> keys[kStages], values[kStages];
  Rows<kWarpQueries> queries[kWarps], results[kWarps];
  uint64_t full[kStages], empty[kStages], has_queries[kWarps];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

__device__ __forceinline__ Barrier barrier(const uint64_t& word) {
  return {shared_address(&word)};
}

struct Job {
  int n, head, first_query, keys;

  __device__ Job(const Jobs& jobs, int index) : n(index) {
    first_query = jobs.down.take(n) * kQueries;
    head = jobs.heads.take(n);
    keys = jobs.a.geometry.visible_keys(first_query + kQueries - 1);
  }
};

template <int kPanels, int kBytes>
__device__ __forceinline__ void copy_panels(char (&to)[kPanels][kBytes], const CUtensorMap& map, int row,
                                            int head, int n, Barrier done) {
  GRAVEN_UNROLL
  for (int i = 0; i < kPanels; ++i)
    copy_head(shared_address(to[i]), map, i * kPanelColumns, row, head, n, done);
}

// The next tile of keys to ask for.
struct Filler {
  int index = blockIdx.x, first_key = 0;

  template <int kSize>
  __device__ void fill(const Jobs& jobs, Shared<kSize>& shared, unsigned step) {
    if (index >= jobs.count) return;
    const Job job(jobs, index);
    const int stage = step % kStages, lap = step / kStages;
    if (lap > 0) barrier(shared.empty[stage]).await(~lap & 1);
    __syncwarp();
    if (is_elected()) {
      int head = job.head;
      jobs.heads_per_key.take(head);
      const Barrier full = barrier(shared.full[stage]);
      full.arrive_expecting(2 * sizeof(shared.keys[0]));
      copy_panels(shared.keys[stage], jobs.maps.k, first_key, head, job.n, full);
      copy_panels(shared.values[stage], jobs.maps.v, first_key, head, job.n, full);
    }
    first_key += kKeys;
    if (first_key >= job.keys) first_key = 0, index += gridDim.x;
  }
};

template <class T, int kSize>
class Warp {
 public:
  __device__ Warp(const Jobs& jobs, Shared<kSize>& shared, int index)
      : jobs_(jobs), shared_(shared), index_(index) {}

  __device__ void request_queries(int job_index) const {
    if (job_index >= jobs_.count || !is_elected()) return;
    const Job job(jobs_, job_index);
    const Barrier done = barrier(shared_.has_queries[index_]);
    done.arrive_expecting(sizeof(shared_.queries[0]));
    copy_panels(shared_.queries[index_], jobs_.maps.q, first_query(job), job.head, job.n, done);
  }

  __device__ void take_queries(int parity) {
    barrier(shared_.has_queries[index_]).await(parity);
    queries_ = generate<kSquares>(
        [&](int square) { return load_matrices<false>(square_in(shared_.queries[index_], square)); });
    pin(queries_);
  }

  // With the first kCount keys of a stage.
  template <int kCount>
  __device__ void attend(AttentionSums<T, kSize>& own, const Job& job, int first_key, int stage) const {
    float scores[kCount / 2];
    start_products([&] {
      GRAVEN_UNROLL
      for (int i = 0; i < kSquares; ++i) {
        multiply_tiles<T, kCount>(scores, queries_[i], descriptor(shared_.keys[stage][0], i / 4, i % 4 * 32),
                                  i > 0);
      }
    });
    await_products<0>();
    pin(scores);
    if (first_query(job) < static_cast<int>(jobs_.a.geometry.queries))
      own.weigh(scores, jobs_.a, job.n, job.head, first_query(job), first_key);
    auto weights = generate<kCount / 16>([&](int square) { return narrow_square<T>(scores + 8 * square); });
    pin(weights);
    pin(own.sums);
    start_products([&] {
      GRAVEN_UNROLL
      for (int i = 0; i < kCount / 16 * kPanels; ++i) {
        const int square = i / kPanels, panel = i % kPanels;
        multiply_tiles<T, kPanelColumns, true>(
            own.sums + panel * kPanelColumns / 2, weights[square],
            descriptor(shared_.values[stage][0], panel, square * 16 * kRowBytes));
      }
    });
    await_products<0>();
    pin(own.sums);
  }

  __device__ void send_results(AttentionSums<T, kSize>& own, const Job& job) const {
    own.finish(jobs_.a.geometry);
    await_stores();
    __syncwarp();
    GRAVEN_UNROLL
    for (int square = 0; square < kSquares; ++square)
      store_matrices(square_in(shared_.results[index_], square), narrow_square<T>(own.sums + 8 * square));
    publish_to_copies();
    __syncwarp();
    if (!is_elected()) return;
    GRAVEN_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) {
      store_head(shared_address(shared_.results[index_][panel]), jobs_.maps.y, panel * kPanelColumns,
                 first_query(job), job.head, job.n);
    }
  }

 private:
  static constexpr int kPanels = Shared<kSize>::kPanels, kSquares = kSize / 16;

  __device__ static uint32_t square_in(const char (&rows)[kPanels][kWarpQueries * kRowBytes], int square) {
    return shared_address(rows[square / 4]) + square_offset(threadIdx.x % 16, square % 4);
  }
  __device__ static uint64_t descriptor(const char* tile, int panel, int offset) {
    return tile_descriptor(shared_address(tile)) + (panel * kKeys * kRowBytes + offset) / kVectorBytes;
  }
  __device__ int first_query(const Job& job) const { return job.first_query + index_ * kWarpQueries; }

  const Jobs& jobs_;
  Shared<kSize>& shared_;
  int index_;
  Vector<Fragment, kSquares> queries_;
};

#endif

template <class T, int kSize>
__global__ void __launch_bounds__(kWarps* kWarp, Shared<kSize>::kResidents)
    warpgroup_attention_kernel(const __grid_constant__ Jobs jobs) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(kSwizzleRows * kRowBytes) char bytes[];
  auto& shared = *reinterpret_cast<Shared<kSize>*>(bytes);
  const AttentionGeometry& g = jobs.a.geometry;
  const int warp_index = __shfl_sync(~0U, threadIdx.x / kWarp, 0);
  if (threadIdx.x == kWarp)
    prefetch(jobs.maps.q), prefetch(jobs.maps.k), prefetch(jobs.maps.v), prefetch(jobs.maps.y);
  if (threadIdx.x < kStages)
    barrier(shared.full[threadIdx.x]).reset(1), barrier(shared.empty[threadIdx.x]).reset(kWarps);
  if (threadIdx.x < kWarps) barrier(shared.has_queries[threadIdx.x]).reset(1), publish_to_copies();
  __syncthreads();

  Warp<T, kSize> warp(jobs, shared, warp_index);
  Filler filler;
  await_inputs();
  warp.request_queries(blockIdx.x);
  for (int step = 0; step < kAhead && warp_index == 0; ++step) filler.fill(jobs, shared, step);
  unsigned step = 0;
  bool needs_repair = false;
  for (int index = blockIdx.x, parity = 0; index < jobs.count; index += gridDim.x, parity ^= 1) {
    const Job job(jobs, index);
    const int group_query = job.first_query + warp_index / 4 * kGroupQueries;
    const int keys = group_query < g.queries ? g.visible_keys(group_query + kGroupQueries - 1) : 0;
    AttentionSums<T, kSize> own;
    warp.take_queries(parity);
    for (int first_key = 0; first_key < job.keys; first_key += kKeys, ++step) {
      const int stage = step % kStages;
      if (warp_index == 0) filler.fill(jobs, shared, step + kAhead);
      barrier(shared.full[stage]).await(step / kStages & 1);
      __syncwarp();
      // A class token often leaves a few keys over.
      if (keys - first_key > 16) {
        warp.template attend<kKeys>(own, job, first_key, stage);
      } else if (keys > first_key) {
        warp.template attend<16>(own, job, first_key, stage);
      }
      if (threadIdx.x % kWarp == 0) barrier(shared.empty[stage]).arrive();
      if (first_key == 0) warp.request_queries(index + gridDim.x);
    }
    if (job.first_query + warp_index * kWarpQueries >= g.queries) continue;
    warp.send_results(own, job);
    if (may_need_repair<T>(g)) needs_repair |= own.has_nan();
  }
  if (!needs_repair) return await_stores();
  complete_stores();
  __syncwarp();
  for (int index = blockIdx.x; index < jobs.count; index += gridDim.x) {
    const Job job(jobs, index);
    repair_rows<T>(jobs.a, job.n, job.head, job.first_query + warp_index * kWarpQueries);
  }
#endif
}

template <class T, int kSize>
void launch_jobs(const Queue& queue, const Jobs& jobs) {
  // An odd number, so that no block gets only the last queries of each head, which may be few; but not at the
  // price of another round.
  const int most = Shared<kSize>::kResidents * queue.hardware.multiprocessors, odd = (most - 1) | 1;
  const int blocks =
      std::min(jobs.count, blocks_for(jobs.count, odd) > blocks_for(jobs.count, most) ? most : odd);
  launch(queue, warpgroup_attention_kernel<T, kSize>, {dim3(blocks), kWarps * kWarp, sizeof(Shared<kSize>)},
         jobs);
}

}  // namespace

void run_warpgroup_attention(const Queue& queue, const Attention& a, const AttentionMaps& maps) {
  const AttentionGeometry& g = a.geometry;
  const int down = blocks_for(g.queries, kQueries);
  const Jobs jobs{maps,
                  a,
                  Divisor(down),
                  Divisor(g.heads),
                  Divisor(g.heads / g.key_heads),
                  static_cast<int>(g.batch * g.heads * down)};
  visit_narrow_float(a.dtype, [&]<class T>(T) {
    (std::max(g.size, g.value_size) <= 64 ? launch_jobs<T, 64> : launch_jobs<T, 128>)(queue, jobs);
  });
}

}  // namespace graven::dnn::cuda
