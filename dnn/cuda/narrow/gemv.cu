// A token of a decoder is a chain of these, so memory must stay busy from one to the next. Each block starts
// to fetch weights before its input is ready, and lets the next kernel start once it has asked for its last.
#include "dnn/cuda/common/epilogue.cuh"
#include "dnn/cuda/narrow/gemv_input.cuh"
#include "dnn/cuda/narrow/gemv_step.cuh"
#include "dnn/cuda/overlap.cuh"

namespace graven::dnn::cuda {
namespace {

constexpr int kThreads = Gemv::kWarps * kWarp, kStages = Gemv::kStages;
constexpr int kBlocksPerMultiprocessor = 2;

// The tiles of all matrices form one sequence, in which those of a gate and its partner alternate.
struct Tiling {
  int ends[Gemv::kMostMatrices];  // Of each matrix's tiles. Beyond the last matrix, that of all.
  int log_parts;                  // Of the warps that share a tile, and take turns with its steps.

  __device__ int parts() const { return 1 << log_parts; }
  __device__ int tiles_per_block() const { return Gemv::kWarps >> log_parts; }
};

struct Tile {
  __device__ Tile(const Gemv& g, const Tiling& tiling, int in_block) {
    const int place = blockIdx.x * tiling.tiles_per_block() + in_block;
    exists = place < tiling.ends[2];
    matrix = !exists ? 0 : g.is_gated ? place & 1 : (place >= tiling.ends[0]) + (place >= tiling.ends[1]);
    index = !exists ? 0 : g.is_gated ? place >> 1 : place - (matrix > 0 ? tiling.ends[matrix - 1] : 0);
  }

  bool exists;
  int matrix, index;
};

// Copies one warp's steps into its slots, in order.
template <class Step>
class Fetcher {
 public:
  __device__ Fetcher(const Gemv& g, const Tile& tile, int part, int parts)
      : stride_(parts * Gemv::kStepBytes) {
    const Gemv::Matrix& matrix = g.matrices[tile.matrix];
    const int lane = threadIdx.x % kWarp, row = lane / kStepChunks, chunk = lane % kStepChunks;
    const int first_row = tile.index * Gemv::kTileRows;
    const int at = part * Gemv::kStepBytes + chunk * kVectorBytes;
    upper_ = matrix.weights + int64_t{min(first_row + row, matrix.n - 1)} * g.row_bytes + at;
    lower_ = matrix.weights + int64_t{min(first_row + row + 8, matrix.n - 1)} * g.row_bytes + at;
    bytes_left_ = g.row_bytes - at;
    place_ = place_in_slot(row, chunk);
    if constexpr (Step::kGroups > 0) {
      // The first lanes copy a step's scales, and the next its zero points.
      const int scale_lanes = Step::kGroups * g.scale_bytes;
      const bool has_scales = lane < scale_lanes;
      const int lanes = has_scales ? scale_lanes : Step::kGroups,
                rank = has_scales ? lane : lane - scale_lanes;
      beside_ = has_scales ? matrix.scales : rank < lanes ? matrix.zero_points : nullptr;
      beside_stride_ = beside_ != nullptr ? parts * lanes * kVectorBytes : 0;
      beside_ += ((int64_t{tile.index} * g.steps() + part) * lanes + rank) * kVectorBytes;
    }
  }

  __device__ void fetch(uint32_t slot) {
    copy_weights(slot + place_, upper_);
    copy_weights(slot + place_ + place_in_slot(8, 0), lower_);
    upper_ += stride_, lower_ += stride_, bytes_left_ -= stride_;
    if constexpr (Step::kGroups > 0) {
      if (beside_stride_ > 0)
        copy_async(slot + kSlotWeightBytes + threadIdx.x % kWarp * kVectorBytes, beside_, true);
      beside_ += beside_stride_;
    }
  }

 private:
  // Beyond the row's end it reads nothing, and gives zeros.
  __device__ void copy_weights(uint32_t to, const std::byte* from) const {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(bytes_left_ > 0 ? kVectorBytes : 0)
                 : "memory");
  }

  const std::byte *upper_, *lower_, *beside_ = nullptr;
  int stride_, bytes_left_, place_, beside_stride_ = 0;
};

// A thread finishes one result at most. The last threads, which have the least of x to stage, come first.
class Result {
 public:
  __device__ Result(const Gemv& g, const Tiling& tiling)
      : g_(g),
        tiling_(tiling),
        rank_(kThreads - 1 - threadIdx.x),
        in_block_(rank_ / Gemv::kTileRows & (tiling.tiles_per_block() - 1)),
        row_(rank_ / Gemv::kTileRows * tiling.parts() / Gemv::kWarps) {
    const Tile tile(g, tiling, in_block_);
    const int row = blockIdx.y * g.rows_per_block + row_;
    matrix_ = tile.matrix;
    channel_ = tile.index * Gemv::kTileRows + rank_ % Gemv::kTileRows;
    exists_ = tile.exists && row_ < g.rows_per_block && row < g.m && channel_ < matrix().n;
    position_ = int64_t{row} * matrix().n + channel_;
    if (exists_) prefetch_float({matrix().epilogue.bias, g.dtype}, channel_);
  }

  __device__ void load_addend() {
    const Epilogue& epilogue = matrix().epilogue;
    if (exists_ && epilogue.bias != nullptr) addend_ = load_float({epilogue.bias, g_.dtype}, channel_);
    if (exists_ && epilogue.z != nullptr) addend_ += load_float({epilogue.z, g_.dtype}, position_);
  }

  // `sums` are (columns, warps, rows of a tile).
  __device__ void finish(const float* sums, const float* factors) const {
    if (!__any_sync(~0U, exists_)) return;
    float y = 0;
    if (exists_) {
      for (int piece = g_.pieces - 1; piece >= 0; --piece) {
        const int first_warp = (row_ * g_.pieces + piece) * Gemv::kWarps + in_block_ * tiling_.parts();
        const float* const own = sums + first_warp * Gemv::kTileRows + rank_ % Gemv::kTileRows;
        GRAVEN_UNROLL
        for (int part = 0; part < Gemv::kWarps; ++part)
          y += part < tiling_.parts() ? own[part * Gemv::kTileRows] : 0;
      }
      y = activated(matrix().epilogue.activation, y * factors[row_] + addend_);
    }
    if (g_.is_gated) y *= __shfl_xor_sync(~0U, y, Gemv::kTileRows);
    if (exists_ && !(g_.is_gated && matrix_ == 0))
      visit_floats(g_.dtype, [&]<class T>(T) { store<T>(matrix().y, position_, y); });
  }

 private:
  __device__ static float activated(const Activation& activation, float x) {
    if (activation.kind == schema::ActivationKind::Identity) return x;
    if (activation.kind == schema::ActivationKind::Silu) return x * quick_sigmoid(x);
    return activate_one<float>(activation.kind, x, activation.alpha, activation.beta);
  }

  __device__ const Gemv::Matrix& matrix() const { return g_.matrices[matrix_]; }

  const Gemv& g_;
  const Tiling& tiling_;
  unsigned rank_;
  int in_block_, row_, matrix_, channel_;
  bool exists_;
  int64_t position_;
  float addend_ = 0;
};

template <class Step>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    gemv_kernel(const __grid_constant__ Gemv g, const __grid_constant__ Tiling tiling) {
  extern __shared__ __align__(128) std::byte shared[];
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp, part = warp & (tiling.parts() - 1);
  const Tile tile(g, tiling, warp >> tiling.log_parts);
  const int steps = tile.exists ? (g.steps() - part + tiling.parts() - 1) >> tiling.log_parts : 0;
  const int slot_bytes = Gemv::kTileRows * (Gemv::kStepBytes + Step::kGroups * (g.scale_bytes + 1));
  const std::byte* const slots = shared + warp * kStages * slot_bytes;
  std::byte* const pieces = shared + Gemv::kWarps * kStages * slot_bytes;
  float* const all_sums = reinterpret_cast<float*>(pieces + g.columns() * g.piece_bytes());
  float* const scratch = all_sums + g.sums();

  Fetcher<Step> fetcher(g, tile, part, tiling.parts());
  GRAVEN_UNROLL
  for (int stage = 0; stage < kStages; ++stage) {
    if (stage < steps) fetcher.fetch(shared_address(slots + stage * slot_bytes));
    commit_copies();
  }
  if (steps <= kStages) let_next_kernel_start();
  GemvInput<typename Step::T, Step::kInterleaves> input(g, blockIdx.y * g.rows_per_block, scratch);
  Result result(g, tiling);
  await_kernel_before();

  result.load_addend();
  input.stage(pieces);
  constexpr int kXStepBytes = Step::kWeights * sizeof(typename Step::T);
  const std::byte* x = pieces + Step::x_offset(g) + part * kXStepBytes;
  float sums[4] = {};
  for (int step = 0; step < steps; ++step, x += kXStepBytes << tiling.log_parts) {
    const std::byte* const slot = slots + step % kStages * slot_bytes;
    await_copies<kStages - 1>();
    __syncwarp();
    Step::add(g, slot, x, sums);
    __syncwarp();
    if (step + kStages < steps) fetcher.fetch(shared_address(slot));
    commit_copies();
    if (step + kStages + 1 == steps) let_next_kernel_start();
  }
  GRAVEN_UNROLL
  for (int i = 0; i < 4; ++i) {
    const int column = lane % 4 * 2 + i % 2, row = lane / 4 + i / 2 * 8;
    if (column < g.columns()) all_sums[(column * Gemv::kWarps + warp) * Gemv::kTileRows + row] = sums[i];
  }
  __syncthreads();
  result.finish(all_sums, scratch);
}

template <class Step>
void run_as(const Queue& queue, const Gemv& g) {
  constexpr int kMostTilesPerBlock = 8;
  Tiling tiling{};
  int tiles = 0;
  for (int matrix = 0; matrix < Gemv::kMostMatrices; ++matrix)
    tiling.ends[matrix] = tiles += blocks_for(g.matrices[matrix].n, Gemv::kTileRows);
  // Blocks are as small as lets them all run at once.
  const int most = std::min(kMostTilesPerBlock, kThreads / Gemv::kTileRows / g.rows_per_block);
  int per_block = g.is_gated ? 2 : 1;
  while (2 * per_block <= most &&
         blocks_for(tiles, per_block) > queue.hardware.multiprocessors * kBlocksPerMultiprocessor)
    per_block *= 2;
  tiling.log_parts = std::countr_zero<unsigned>(Gemv::kWarps / per_block);
  const dim3 blocks(blocks_for(tiles, per_block), blocks_for(g.m, g.rows_per_block));
  launch(queue, gemv_kernel<Step>, {blocks, kThreads, g.shared_bytes()}, g, tiling);
}

}  // namespace

void run(const Queue& queue, const Gemv& g) {
  switch (g.format) {
    case WeightFormat::Float16: return run_as<FloatStep<__half>>(queue, g);
    case WeightFormat::BFloat16: return run_as<FloatStep<__nv_bfloat16>>(queue, g);
    case WeightFormat::Int4: return run_as<CodeStep<4>>(queue, g);
    case WeightFormat::Int8: return run_as<CodeStep<8>>(queue, g);
  }
}

}  // namespace graven::dnn::cuda
