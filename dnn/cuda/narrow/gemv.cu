// A token of a decoder is a chain of these, so memory must stay busy from one to the next. Each block starts
// to fetch weights before its input is ready, and lets the next kernel start once it has asked for its last.
#include "dnn/cuda/common/epilogue.cuh"
#include "dnn/cuda/common/overlap.cuh"
#include "dnn/cuda/narrow/gemv_input.cuh"
#include "dnn/cuda/narrow/gemv_step.cuh"

namespace graven::dnn::cuda {
namespace {

constexpr int kThreads = Gemv::kWarps * kWarp;

__host__ __device__ int tiles_of(const Gemv::Matrix& matrix) {
  return (matrix.n + Gemv::kTileRows - 1) / Gemv::kTileRows;
}

struct Tile {
  int matrix, index;
};

// The tiles of all matrices form one sequence, in which those of a gate and its partner alternate.
__device__ Tile tile_at(const Gemv& g, int place) {
  if (g.is_gated) return {place % 2, place / 2};
  int matrix = 0;
  for (; place >= tiles_of(g.matrices[matrix]); ++matrix) place -= tiles_of(g.matrices[matrix]);
  return {matrix, place};
}

// Copies one warp's steps of some tiles into its slots, in order.
class Fetcher {
 public:
  __device__ Fetcher(const Gemv& g, int begin, int end) : g_(g), place_(begin), end_(end) {
    if (first_step() >= g.steps()) place_ = end;
    if (!is_done()) enter_tile();
  }

  __device__ bool is_done() const { return place_ == end_; }

  // It always commits, so that commits count steps.
  __device__ void fetch(const std::byte* slot) {
    if (!is_done()) {
      const int lane = threadIdx.x % kWarp, row = lane / kStepChunks, chunk = lane % kStepChunks;
      const int at = step_ * Gemv::kStepBytes + chunk * kVectorBytes;
      const bool is_inside = at < g_.row_bytes;
      const uint32_t to = shared_address(slot);
      copy_async(to + place_in_slot(row, chunk), upper_ + (is_inside ? at : 0), is_inside);
      copy_async(to + place_in_slot(row + 8, chunk), lower_ + (is_inside ? at : 0), is_inside);
      if (beside_ != nullptr)
        copy_async(to + kSlotWeightBytes + lane * kVectorBytes, beside_ + step_ * beside_stride_, true);
      step_ += Gemv::kWarps;
      if (step_ >= g_.steps() && ++place_ < end_) enter_tile();
    }
    commit_copies();
  }

 private:
  __device__ static int first_step() { return threadIdx.x / kWarp; }

  __device__ void enter_tile() {
    const auto [index, tile] = tile_at(g_, place_);
    const Gemv::Matrix& matrix = g_.matrices[index];
    const int lane = threadIdx.x % kWarp, row = tile * Gemv::kTileRows + lane / kStepChunks;
    step_ = first_step();
    upper_ = matrix.weights + int64_t{min(row, matrix.n - 1)} * g_.row_bytes;
    lower_ = matrix.weights + int64_t{min(row + 8, matrix.n - 1)} * g_.row_bytes;

    // The first lanes copy a step's scales, and the next its zero points.
    const int scale_lanes = g_.step_groups() * g_.scale_bytes;
    const bool has_scales = lane < scale_lanes;
    const int lanes = has_scales ? scale_lanes : g_.step_groups(),
              rank = has_scales ? lane : lane - scale_lanes;
    beside_ = has_scales ? matrix.scales : rank < lanes ? matrix.zero_points : nullptr;
    beside_stride_ = lanes * kVectorBytes;
    if (beside_ != nullptr) beside_ += int64_t{tile} * g_.steps() * beside_stride_ + rank * kVectorBytes;
  }

  const Gemv& g_;
  int place_, end_, step_ = 0, beside_stride_ = 0;
  const std::byte *upper_ = nullptr, *lower_ = nullptr, *beside_ = nullptr;
};

// The last threads, which have the least of x to stage, each finish one result of every tile.
class Finisher {
 public:
  __device__ Finisher(const Gemv& g, int first_row)
      : g_(g), first_row_(first_row), rank_(kThreads - 1 - threadIdx.x) {}

  // Loads the tile's bias and z, so that they arrive while it is multiplied.
  __device__ void expect(Tile tile) {
    if (!has_result(tile)) return;
    const Epilogue& epilogue = g_.matrices[tile.matrix].epilogue;
    const float bias = epilogue.bias != nullptr ? load_float({epilogue.bias, g_.dtype}, channel(tile)) : 0;
    addend_ = bias + (epilogue.z != nullptr ? load_float({epilogue.z, g_.dtype}, position(tile)) : 0);
  }

  __device__ void finish(Tile tile, const float* sums, const float* factors) {
    if (!has_result(tile)) return;
    float sum = 0;
    for (int piece = g_.pieces - 1; piece >= 0; --piece) {
      const float* own = sums + (row() * g_.pieces + piece) * Gemv::kTileRows + rank_ % Gemv::kTileRows;
      GRAVEN_UNROLL
      for (int warp = 0; warp < Gemv::kWarps; ++warp) sum += own[warp * g_.columns() * Gemv::kTileRows];
    }
    const Gemv::Matrix& matrix = g_.matrices[tile.matrix];
    const float y = activated(matrix.epilogue.activation, sum * factors[row()] + addend_);
    if (g_.is_gated && tile.matrix == 0) {
      gate_ = y;
    } else {
      visit_floats(g_.dtype, [&]<class T>(T) { store<T>(matrix.y, position(tile), gate_ * y); });
    }
  }

 private:
  __device__ static float activated(const Activation& activation, float x) {
    if (activation.kind == schema::ActivationKind::Identity) return x;
    return activate_one<float>(activation.kind, x, activation.alpha, activation.beta);
  }

  __device__ int row() const { return rank_ / Gemv::kTileRows; }
  __device__ int channel(Tile tile) const { return tile.index * Gemv::kTileRows + rank_ % Gemv::kTileRows; }
  __device__ int64_t position(Tile tile) const {
    return int64_t{first_row_ + row()} * g_.matrices[tile.matrix].n + channel(tile);
  }
  __device__ bool has_result(Tile tile) const {
    return row() < min(g_.rows_per_block, g_.m - first_row_) && channel(tile) < g_.matrices[tile.matrix].n;
  }

  const Gemv& g_;
  int first_row_, rank_;
  float addend_ = 0, gate_ = 1;
};

// The small constants have left the cache since the last token, and all would wait for them.
__device__ void prefetch_vectors(const Gemv& g, Tile first) {
  const auto prefetch_floats = [&](const Floats& from, int begin, int end) {
    const int at = begin + threadIdx.x * kChunk;
    if (from.data == nullptr || at >= end) return;
    prefetch(static_cast<const std::byte*>(from.data) + at * (from.dtype == DType::Float32 ? 4 : 2));
  };
  prefetch_floats(g.norm.gamma, 0, g.k);
  prefetch_floats(g.norm.beta, 0, g.k);
  const Gemv::Matrix& matrix = g.matrices[first.matrix];
  const int channel = first.index * Gemv::kTileRows;
  prefetch_floats({matrix.epilogue.bias, g.dtype}, channel, min(channel + Gemv::kTileRows, matrix.n));
}

template <class Step>
__global__ void __launch_bounds__(kThreads, 2)
    gemv_kernel(const __grid_constant__ Gemv g, int tiles, int tiles_per_block) {
  extern __shared__ __align__(128) std::byte shared[];
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  const int begin = blockIdx.x * tiles_per_block, end = min(begin + tiles_per_block, tiles);
  const int first_row = blockIdx.y * g.rows_per_block;
  const int slot_bytes = g.slot_bytes(), steps = g.steps(), columns = g.columns();
  const std::byte* const slots = shared + warp * g.stages * slot_bytes;
  std::byte* const pieces = shared + g.ring_bytes();
  float* const all_sums = reinterpret_cast<float*>(pieces + columns * g.piece_bytes());
  float* const scratch = all_sums + 2 * g.sums();

  if (g.x_trigger == 1) let_next_kernel_start();
  prefetch_vectors(g, tile_at(g, begin));
  Fetcher fetcher(g, begin, end);
  for (int stage = 0; stage < g.stages; ++stage) fetcher.fetch(slots + stage * slot_bytes);
#if __CUDA_ARCH__ >= 900
  if (g.x_prefetch > 0) {
    // EXPERIMENT: the bytes of each row that follow those in the ring.
    const int place = begin + threadIdx.x / 16;
    if (place < end) {
      const Tile tile = tile_at(g, place);
      const int before = (place - begin) * g.row_bytes;
      const int from = max(4096 - before, 0), to = min(4096 + g.x_prefetch / 16 - before, g.row_bytes);
      const int row = tile.index * 16 + threadIdx.x % 16;
      if (from < to && row < g.matrices[tile.matrix].n)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(g.matrices[tile.matrix].weights +
                                                                        int64_t{row} * g.row_bytes + from),
                     "r"(to - from)
                     : "memory");
    }
  }
#endif
  if (fetcher.is_done() && g.x_trigger == 0) let_next_kernel_start();
  await_kernel_before();
  if (g.x_trigger == 2) let_next_kernel_start();

  Finisher finisher(g, first_row);
  finisher.expect(tile_at(g, begin));
  GemvInput<typename Step::T, Step::kInterleaves>(g, first_row, scratch).stage(pieces);
  const std::byte* const x = pieces + Step::x_offset(g);
  const int x_step_bytes = g.step_weights() * sizeof(typename Step::T);
  for (int place = begin, stage = 0; place < end; ++place) {
    float sums[4] = {};
    for (int step = warp; step < steps; step += Gemv::kWarps, stage = (stage + 1) & (g.stages - 1)) {
      g.stages == Gemv::kManyStages ? await_copies<Gemv::kManyStages - 1>()
                                    : await_copies<Gemv::kFewStages - 1>();
      __syncwarp();
      Step::add(g, slots + stage * slot_bytes, x + step * x_step_bytes, sums);
      __syncwarp();
      fetcher.fetch(slots + stage * slot_bytes);
      if (fetcher.is_done()) let_next_kernel_start();
    }
    // A finisher reads one set of sums while the other warps go on to write the other.
    float* const tile_sums = all_sums + place % 2 * g.sums();
    GRAVEN_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int column = lane % 4 * 2 + i % 2, row = lane / 4 + i / 2 * 8;
      if (column < columns) tile_sums[(warp * columns + column) * Gemv::kTileRows + row] = sums[i];
    }
    __syncthreads();
    finisher.finish(tile_at(g, place), tile_sums, scratch);
    if (place + 1 < end) finisher.expect(tile_at(g, place + 1));
  }
}

}  // namespace

void run(const Queue& queue, const Gemv& g) {
  const auto kernel = g.format == WeightFormat::Float16    ? gemv_kernel<FloatStep<__half>>
                      : g.format == WeightFormat::BFloat16 ? gemv_kernel<FloatStep<__nv_bfloat16>>
                      : g.format == WeightFormat::Int4     ? gemv_kernel<CodeStep<4>>
                                                           : gemv_kernel<CodeStep<8>>;
  int tiles = 0;
  for (int matrix = 0; matrix < g.matrix_count; ++matrix) tiles += tiles_of(g.matrices[matrix]);
  const int together = g.is_gated ? 2 : 1;
  const int tiles_per_block = blocks_for(tiles / together, queue.hardware.multiprocessors) * together;
  const dim3 blocks(blocks_for(tiles, tiles_per_block), blocks_for(g.m, g.rows_per_block));
  launch(queue, kernel, {blocks, kThreads, g.shared_bytes()}, g, tiles, tiles_per_block);
}

}  // namespace graven::dnn::cuda
