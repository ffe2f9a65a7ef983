// A block keeps to one strip of columns and walks down its tiles, beside others on its multiprocessor.
#include "dnn/cuda/gemm/sm90/tiles.cuh"

namespace graven::dnn::cuda {
namespace {

constexpr int kThreads = kMultipliers + 32;

template <class T>
constexpr int kResidents = T::kM * T::kN > 8192  ? 2
                           : T::kM* T::kN > 4096 ? 3
                                                 : 4;

struct Blocks : Gemm {
  Divisor across;
  int rows_per_round, steps_per_split, stages;
  bool has_constant_bias;
  CUtensorMap factors;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <class T>
constexpr bool kIsSmall = T::kM == 64 && T::kN <= 64;

// What one block works on.
template <class T>
struct Walk {
  __device__ explicit Walk(const Blocks& g)
      : distance(blockIdx.x), strip(g, g.across.take(distance)), first_step(blockIdx.z * g.steps_per_split) {
    distance *= T::kM;
    steps = max(0, min(g.steps_per_split, g.steps - first_step));
  }

  int distance;  // In rows.
  Strip<T> strip;
  int first_step, steps;
};

// The whole warp walks along, which lets the compiler keep the addresses in the uniform registers that copies
// need.
template <class T>
__device__ void fill_stages(const Blocks& g, Walk<T> walk, Ring<T> ring) {
  const auto copy_filters = [&](int step, const Ring<T>& to) {
    to.full(to.stage).arrive_expecting(T::kStageBytes);
    copy_bytes(to.filters(), walk.strip.filters(g, walk.first_step + step), T::kFilterBytes,
               to.full(to.stage));
  };
  const int early = min(walk.steps, ring.stages);
  for (int step = 0; step < early; ++step) {
    if (is_elected()) copy_filters(step, {ring.start, ring.stages, step});
  }
  // If each stage always serves the same step, its filters stay.
  const bool filters_stay = walk.steps > 0 && ring.stages % walk.steps == 0;
  const Tap first_tap(g, walk.first_step);

  for (; walk.distance < g.m; walk.distance += g.rows_per_round) {
    const Corner at(g, place_from(g.first_row, walk.distance), walk.strip.group);
    Tap tap = first_tap;
    for (int step = 0; step < walk.steps; ++step, tap.advance(g), ring.advance()) {
      const Barrier full = ring.full(ring.stage);
      ring.await_room();
      // As late as can be: whatever follows the wait adds to the time of a small GEMM.
      if (ring.lap == 0 && ring.stage == 0) await_inputs();
      if (is_elected()) {
        if (ring.lap > 0 && filters_stay) {
          full.arrive_expecting(T::kStageBytes - T::kFilterBytes);
        } else if (ring.lap > 0 || ring.stage >= early) {
          copy_filters(step, ring);
        }
        tap.copy(g, at, ring.windows(), full);
        if (T::kIsScaled) copy_rows(ring.factors(), g.factors, tap.channel(), at.sample, full);
      }
    }
  }
}

// The windows pass through registers, where they are rounded as a product of their own would be.
template <class T>
class ScaledProducts {
 public:
  __device__ ScaledProducts(const Gemm& g, int first_row)
      : row_(threadIdx.x / 32 * 16 + threadIdx.x % 16),
        sample_(Corner(g, first_row + row_).sample - Corner(g, first_row).sample) {}

  __device__ void start(float (&sums)[1][T::kN / 2], const Ring<T>& ring) const {
    auto squares = generate<kSquares>([&](int square) {
      const Fragment x = load_matrices<false>(ring.windows() + square_offset(row_, square));
      const Fragment factors = load_matrices<false>(ring.factors() + square_offset(sample_, square));
      return generate<4>([&](int i) {
        uint32_t product;
        asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(product) : "r"(x[i]), "r"(factors[i]));
        return product;
      });
    });
    pin(squares);
    start_products([&] {
      GRAVEN_UNROLL
      for (int square = 0; square < kSquares; ++square)
        multiply_tiles<__half, T::kN>(sums[0], squares[square], tile_descriptor(ring.filters()) + 2 * square);
    });
  }

 private:
  static constexpr int kSquares = kGemmStepK / 16;

  int row_, sample_;
};

template <class T>
__device__ void multiply_stages(const Blocks& g, Walk<T> walk, Ring<T> ring, float4* partials) {
  const auto release = [](Barrier empty) {
    if (threadIdx.x % 32 == 0) empty.arrive();
  };
  if (!g.has_constant_bias) await_inputs();
  Results<T> results(g, walk.strip, blockIdx.z == 0);
  await_inputs();
  for (; walk.distance < g.m; walk.distance += g.rows_per_round) {
    const int row = place_from(g.first_row, walk.distance);
    results.start(row);
    if constexpr (T::kIsScaled) {
      const ScaledProducts<T> products(g, row);
      results.template multiply<0>(
          ring, walk.steps, [&](auto& sums, int) { products.start(sums, ring); }, release);
    } else {
      // A small tile's products are too short to hide their own latency, so the next start before they end.
      results.template multiply<kIsSmall<T> ? 1 : 0>(
          ring, walk.steps,
          [&](auto& sums, int) { start_products<typename T::Element>(sums, ring.windows(), ring.filters()); },
          release);
    }
    if (kIsSmall<T> && gridDim.z > 1 && !results.join(partials)) return;
    results.finish();
  }
}

#endif

template <class T>
__global__ void __launch_bounds__(kThreads, kResidents<T>)
    implicit_gemm_kernel(const __grid_constant__ Blocks g) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(kSwizzleRows * kRowBytes) char shared[];
  const Walk<T> walk(g);
  const Ring<T> ring{shared_address(shared), g.stages};
  if (threadIdx.x == kMultipliers) {
    prefetch(g.x);
    if (T::kIsScaled) prefetch(g.factors);
  }
  if (threadIdx.x >= kMultipliers) ring.reset(kWarps);
  __syncthreads();
  // A block's shared memory may be written by the others only once it has started.
  if (gridDim.z > 1) arrive_in_cluster();
  if (__shfl_sync(~0U, threadIdx.x / 32, 0) < kWarps)
    return multiply_stages(g, walk, ring,
                           reinterpret_cast<float4*>(shared + g.stages * T::kStageBytes + kBarrierBytes));
  fill_stages(g, walk, ring);
  if (gridDim.z == 1) return;
  await_cluster();
  synchronize_cluster();
#endif
}

template <class T>
void launch_tiles(const Queue& queue, const ImplicitGemm& p) {
  const Gemm g(queue, p);
  const int strips = g.strips, tiles_down = blocks_for(g.m, T::kM);
  const int split_k = p.tiling.split_k, steps_per_split = blocks_for(g.steps, split_k);
  const int most_down = std::max(1, queue.hardware.multiprocessors * kResidents<T> / strips);
  const int rounds = split_k > 1 ? 1 : blocks_for(tiles_down, most_down),
            blocks_down = blocks_for(tiles_down, rounds);

  // Even a lone block leaves half of the memory to the next kernel, which can then start early.
  const int residents = std::clamp<int>(
      blocks_for(blocks_down * strips * split_k, queue.hardware.multiprocessors), 2, kResidents<T>);
  const int other_bytes =
      kBarrierBytes + (split_k > 1 ? std::max(split_k, kWarps) * 16 * T::kN * sizeof(float) : 0);
  const int room = (queue.hardware.shared_bytes / residents - 1024 - other_bytes) / T::kStageBytes;
  int stages = std::min({std::max(room, 2), kMaxStages, steps_per_split * rounds});
  if (stages > steps_per_split) stages -= stages % steps_per_split;

  const dim3 blocks(blocks_down * strips, 1, split_k);
  launch(queue, implicit_gemm_kernel<T>, {blocks, kThreads, stages * T::kStageBytes + other_bytes, blocks.z},
         Blocks{g, Divisor(strips), blocks_down * T::kM, steps_per_split, stages, p.has_constant_bias,
                p.factors.value_or(CUtensorMap{})});
}

template <class Element, int kM, Form kForm>
void choose_tile_n(const Queue& queue, const ImplicitGemm& gemm) {
  if (gemm.tiling.n == 32) return launch_tiles<Tile<Element, kM, 32, kForm>>(queue, gemm);
  if (gemm.tiling.n == 64) return launch_tiles<Tile<Element, kM, 64, kForm>>(queue, gemm);
  launch_tiles<Tile<Element, kM, 128, kForm>>(queue, gemm);
}

template <class Element, Form kForm>
void choose_tile(const Queue& queue, const ImplicitGemm& gemm) {
  (gemm.tiling.m == 64 ? choose_tile_n<Element, 64, kForm> : choose_tile_n<Element, 128, kForm>)(queue, gemm);
}

}  // namespace

void run_blocks(const Queue& queue, const ImplicitGemm& gemm) {
  if (gemm.factors) return choose_tile_n<__half, kScaledTileM, Form::ScaledInput>(queue, gemm);
  visit_narrow_float(gemm.dtype, [&]<class Element>(Element) {
    (gemm.is_glu ? choose_tile<Element, Form::Glu> : choose_tile<Element, Form::Plain>)(queue, gemm);
  });
}

}  // namespace graven::dnn::cuda
