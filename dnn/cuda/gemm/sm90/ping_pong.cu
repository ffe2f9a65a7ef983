// A block has a multiprocessor and all its shared memory. Two consumer warpgroups take its tiles in turn, so
// that one multiplies while the other finishes its results. The blocks of a cluster take tiles side by side.
#include "dnn/cuda/gemm/sm90/tiles.cuh"

namespace graven::dnn::cuda {
namespace {

constexpr int kConsumers = 2, kThreads = kConsumers * kMultipliers + 32, kStages = 7;

struct PingPong : Gemm {
  Divisor across;
  int turns;  // Of all clusters together.
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <class T, int kSharers>
struct Place {
  Strip<T> strip;
  int row;

  __device__ Place(const PingPong& g, int turn)
      : strip(g, g.across.take(turn) * kSharers + blockIdx.z), row(place_from(g.first_row, turn * T::kM)) {}
};

template <class T, int kSharers>
__device__ void fill_stages(const PingPong& g, Ring<T> ring) {
  for (int turn = blockIdx.x; turn < g.turns; turn += gridDim.x) {
    const Place<T, kSharers> place(g, turn);
    const int own_row = blockIdx.z * T::kM / kSharers;
    const Corner at(g, place.row + own_row, place.strip.group);
    Tap tap(g, 0);
    for (int step = 0; step < g.steps; ++step, tap.advance(g), ring.advance()) {
      const Barrier full = ring.full(ring.stage);
      ring.await_room();
      if (is_elected()) {
        full.arrive_expecting(T::kStageBytes);
        kSharers == 1
            ? tap.copy(g, at, ring.windows(), full)
            : copy_rows_to_pair(ring.windows() + own_row * kRowBytes, g.x, tap.channel(), at.row, full);
        copy_bytes(ring.filters(), place.strip.filters(g, step), T::kFilterBytes, full);
      }
    }
  }
}

// A consumer must not run ahead of the other, since a stage's barrier tells only neighbouring laps apart.
__device__ __forceinline__ void await_baton(int consumer) {
  asm volatile("bar.sync %0, %1;" ::"r"(1 + consumer), "n"(kConsumers * kMultipliers) : "memory");
}

__device__ __forceinline__ void pass_baton(int consumer) {
  asm volatile("bar.arrive %0, %1;" ::"r"(1 + consumer), "n"(kConsumers * kMultipliers) : "memory");
}

template <class T, int kSharers>
__device__ void multiply_stages(const PingPong& g, Ring<T> ring, int consumer) {
  const auto skip_tile = [&] {
    ring.lap += (ring.stage + g.steps) / kStages;
    ring.stage = (ring.stage + g.steps) % kStages;
  };
  const auto release = [](Barrier empty) {
    if (const int lane = threadIdx.x % 32; lane < kSharers)
      kSharers == 1 ? empty.arrive() : empty.arrive_in(lane);
  };
  if (consumer == 1) skip_tile();
  for (int turn = blockIdx.x + consumer * gridDim.x; turn < g.turns;
       turn += kConsumers * gridDim.x, skip_tile()) {
    const Place<T, kSharers> place(g, turn);
    Results<T> results(g, place.strip);
    results.start(place.row);
    if (turn != blockIdx.x) await_baton(consumer);
    const auto start = [&](auto& sums, int step) {
      start_products<typename T::Element>(sums, ring.windows(), ring.filters());
      if (step + 1 == g.steps && turn + gridDim.x < g.turns) pass_baton(1 - consumer);
    };
    results.multiply<1>(ring, g.steps, start, release);
    results.finish();
  }
}

#endif

template <class T, int kSharers>
__global__ void __launch_bounds__(kThreads, 1) ping_pong_kernel(const __grid_constant__ PingPong g) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(kSwizzleRows * kRowBytes) char shared[];
  const Ring<T> ring{shared_address(shared), kStages};
  const int consumer = __shfl_sync(~0U, threadIdx.x / kMultipliers, 0);
  if (threadIdx.x == 0) prefetch(g.x);
  if (consumer == kConsumers) ring.reset(kWarps * kSharers);
  kSharers > 1 ? synchronize_cluster() : __syncthreads();
  await_inputs();
  consumer == kConsumers ? fill_stages<T, kSharers>(g, ring)
                         : multiply_stages<T, kSharers>(g, ring, consumer);
  // A block's barriers must last as long as its partner arrives at them.
  if (kSharers > 1) synchronize_cluster();
#endif
}

template <class T>
void launch_tiles(const Queue& queue, const ImplicitGemm& p) {
  const Gemm g(queue, p);
  const int multicast_blocks = p.tiling.multicast_blocks(), across = g.strips / multicast_blocks;
  const int turns = across * blocks_for(g.m, T::kM);
  const dim3 blocks(std::clamp(queue.hardware.multiprocessors / multicast_blocks, 1, turns), 1,
                    multicast_blocks);
  launch(queue, multicast_blocks == 1 ? ping_pong_kernel<T, 1> : ping_pong_kernel<T, 2>,
         {blocks, kThreads, kStages * T::kStageBytes + kBarrierBytes, blocks.z},
         PingPong{g, Divisor(across), turns});
}

}  // namespace

void run_ping_pong(const Queue& queue, const ImplicitGemm& gemm) {
  visit_narrow_float(gemm.dtype, [&]<class Element>(Element) {
    (gemm.is_glu ? launch_tiles<Tile<Element, 128, 128, Form::Glu>>
                 : launch_tiles<Tile<Element, 128, 128, Form::Plain>>)(queue, gemm);
  });
}

}  // namespace graven::dnn::cuda
