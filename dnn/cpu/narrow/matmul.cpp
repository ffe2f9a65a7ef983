#include "dnn/cpu/narrow/matmul.h"

#include "dnn/cpu/narrow/family.h"
#include "dnn/cpu/narrow/packed_strips.h"
#include "dnn/cpu/narrow/tile_rows.h"
#include "dnn/cpu/processor.h"
#include "dnn/operators.h"
#include "schema/block_quantization.h"
#include "schema/matmul.h"

namespace graven::dnn::cpu {
namespace {

constexpr int64_t kTasksPerThread = 4;
// Fewer multiply-adds than this are not worth a hand-off to another thread.
constexpr int64_t kLeastTaskWork = 1 << 17;
constexpr int64_t kLineFloats = 16;

// A task is a block of rows times some strips.
class StripKernel : public Kernel {
 public:
  int64_t workspace_bytes() const override { return workspace_.bytes(); }
  bool may_overwrite(size_t input) const override { return epilogue_.is_addend(input); }
  void prepare(Weights& weights, Stream& stream) override { strips_.prepare(weights, stream); }

 protected:
  StripKernel(const Problem& problem, const Epilogue& epilogue)
      : n_(problem.outputs[0].shape.back()),
        m_(problem.outputs[0].count() / n_),
        k_(problem.inputs[0].shape.back()),
        floats_(simd::float_strip_kernels(weight_format(problem))),
        strips_(problem, floats_.strip_width, workspace_),
        epilogue_(epilogue) {}

  // A task's rows, of which it holds `row_bytes` each, stay in the second-level cache with its results.
  void cut_into_tasks(int64_t row_bytes, int64_t tile_rows, int threads) {
    const int64_t budget = cache_sizes().level2 / 2;
    tile_rows_ = tile_rows;
    row_blocks_ = ceil_div(ceil_div(m_, tile_rows), std::max<int64_t>(budget / row_bytes / tile_rows, 1));
    const int64_t fitting = ceil_div(ceil_div(m_, row_blocks_) * n_ * int64_t{sizeof(float)}, 2 * budget);
    const int64_t worthwhile = std::max<int64_t>(m_, 4) * n_ / ceil_div(kLeastTaskWork, k_);
    const int64_t wanted = threads == 1 ? 1 : std::min(kTasksPerThread * threads, worthwhile);
    column_blocks_ = std::max(fitting, ceil_div(wanted, row_blocks_));
    if (wanted >= threads) column_blocks_ = round_up(column_blocks_, threads);
    column_blocks_ = std::min(column_blocks_, strips_.count());
  }

  void for_each_task(const Call& call,
                     FunctionRef<void(Range rows, Range strips, int thread)> multiply) const {
    pool_of(call.stream).for_each(row_blocks_ * column_blocks_, [&](int64_t task, int thread) {
      const FlushDenormals flush;
      const Range rows = part_of(m_, row_blocks_, task / column_blocks_, tile_rows_);
      const Range strips = part_of(strips_.count(), column_blocks_, task % column_blocks_);
      multiply(rows, strips, thread);
      results(call, rows, strips).finish();
    });
  }

  // A block that says only where these results go, and what their epilogue is.
  simd::GemmBlock results(const Call& call, Range rows, Range strips) const {
    const Range columns = strips_.columns_of(strips);
    const int64_t first = rows.begin * n_ + columns.begin;
    const float* bias = epilogue_.bias(call);
    const float* addend = epilogue_.addend(call);
    return {.m = rows.size(),
            .n = columns.size(),
            .out = call.out<float>() + first,
            .out_stride = n_,
            .bias = bias != nullptr ? bias + columns.begin : nullptr,
            .addend = addend != nullptr ? addend + first : nullptr,
            .activation = epilogue_.activation()};
  }

  const int64_t n_, m_, k_;
  const simd::FloatStripKernels floats_;
  WorkspaceLayout workspace_;
  PackedStrips strips_;

 private:
  Epilogue epilogue_;
  int64_t row_blocks_ = 1, column_blocks_ = 1, tile_rows_ = 1;
};

// Register tiles that read the strips as they are packed.
class DirectKernel final : public StripKernel {
 public:
  // Without `integers`, it computes in float32.
  DirectKernel(const Problem& problem, const Epilogue& epilogue, const simd::IntegerStripKernels* integers)
      : StripKernel(problem, epilogue),
        tiles_(integers != nullptr ? integers->tiles : floats_.tiles),
        rows_(problem, strips_.layout(), integers, workspace_) {
    cut_into_tasks(2 * rows_.row_bytes(), simd::kMostTileRows, threads_of(problem));
  }

  void run(const Call& call) override {
    const simd::Strips b = strips_.get(call);
    const std::byte* a = rows_.get(call);
    if (m_ == 1) return multiply_row(call, a, b);
    for_each_task(call, [&](Range rows, Range strips, int) {
      for (int64_t strip = strips.begin; strip < strips.end; ++strip)
        multiply_rows(a + rows.begin * rows_.row_bytes(), b, strip, results(call, rows, {strip, strip + 1}));
    });
  }

 private:
  // Each strip of the first half goes with one of the second, so that a thread reads two long streams.
  void multiply_row(const Call& call, const std::byte* a, const simd::Strips& b) const {
    const int64_t count = strips_.count();
    const int64_t half = ceil_div(count, 2);
    pool_of(call.stream).for_ranges(half, b.strip_bytes / 2, [&](Range first, int) {
      const FlushDenormals flush;
      alignas(kAlignment) float sums[2 * simd::kMostStripWidth];
      for (int64_t strip = first.begin; strip < first.end; ++strip) {
        const int64_t other = strip + half < count ? strip + half : strip;
        tiles_.one_row(b, {{a}, {strip, other}, sums});
        floats_.finish(sums, results(call, {0, 1}, {strip, strip + 1}));
        if (other != strip) floats_.finish(sums + strips_.width(), results(call, {0, 1}, {other, other + 1}));
      }
      results(call, {0, 1}, first).finish();
      if (first.begin + half < count) results(call, {0, 1}, {first.begin + half, first.end + half}).finish();
    });
  }

  // A tile with too few rows takes its last one again.
  void multiply_rows(const std::byte* a, const simd::Strips& b, int64_t strip, simd::GemmBlock out) const {
    alignas(kAlignment) float sums[simd::kMostTileRows * simd::kMostStripWidth];
    simd::StripTile tile{.strips = {strip}, .sums = sums};
    for (int64_t left = out.m; left > 0; left -= out.m) {
      out.m = std::min<int64_t>(left, simd::kMostTileRows);
      for (int64_t r = 0; r < simd::kMostTileRows; ++r)
        tile.rows[r] = a + std::min(r, out.m - 1) * rows_.row_bytes();
      fetch_results(out);
      (out.m > 2 ? tiles_.most_rows : tiles_.two_rows)(b, tile);
      floats_.finish(sums, out);
      a += out.m * rows_.row_bytes();
      out.out += out.m * n_;
      if (out.addend != nullptr) out.addend += out.m * n_;
    }
  }

  static void fetch_results(const simd::GemmBlock& out) {
    const float* elements = out.addend != nullptr ? out.addend : out.out;
    for (int64_t row = 0; row < out.m; ++row) {
      for (int64_t i = 0; i < out.n; i += kLineFloats)
        __builtin_prefetch(elements + row * out.out_stride + i);
    }
  }

  simd::TileKernels tiles_;
  TileRows rows_;
};

// For one block of K after another, a task widens each of its strips to a panel, and multiplies its rows by
// that.
class PanelKernel final : public StripKernel {
 public:
  PanelKernel(const Problem& problem, const Epilogue& epilogue)
      : StripKernel(problem, epilogue),
        block_k_(round_up(ceil_div(k_, ceil_div(k_, kMostBlockK)), simd::kMostGroupSize)),
        panel_(workspace_.add<float>(block_k_ * strips_.width(), threads_of(problem))) {
    cut_into_tasks(block_k_ * int64_t{sizeof(float)}, simd::kTileRows, threads_of(problem));
  }

  void run(const Call& call) override {
    const simd::Strips b = strips_.get(call);
    for_each_task(call, [&](Range rows, Range strips, int thread) {
      for (int64_t k = 0; k < k_; k += block_k_) {
        for (int64_t strip = strips.begin; strip < strips.end; ++strip) {
          floats_.widen(b, strip, {k, std::min(k + block_k_, b.depth)}, panel_.in(call, thread));
          multiply(call, rows, strip, k, panel_.in(call, thread),
                   weights_at(b, std::min(strip + 1, strips_.count() - 1), k));
        }
      }
    });
  }

 private:
  static constexpr int64_t kMostBlockK = 384;

  // Roughly, if the last block of codes has padding.
  static const void* weights_at(const simd::Strips& b, int64_t strip, int64_t k) {
    return static_cast<const std::byte*>(b.weights) + strip * b.strip_bytes + b.strip_bytes / b.depth * k;
  }

  void multiply(const Call& call, Range rows, int64_t strip, int64_t k, const float* panel,
                const void* next_weights) const {
    simd::GemmBlock block = results(call, rows, {strip, strip + 1});
    block.a = call.in<float>(0) + rows.begin * k_ + k;
    block.a_stride = k_;
    block.k = std::min(block_k_, k_ - k);
    block.b = panel;
    block.b_next = static_cast<const float*>(next_weights);  // It is only prefetched.
    block.panel_width = strips_.width();
    block.activation.function = nullptr;  // The task applies it to whole rows.
    if (k + block_k_ < k_) block.activation = {};
    if (k > 0) {
      block.bias = nullptr;
      block.addend = block.out;
    }
    gemm_.multiply(block);
  }

  const simd::GemmKernels<float>& gemm_ = simd::gemm_kernels();
  const int64_t block_k_;
  WorkspaceLayout::Part<float> panel_;
};

template <NarrowMethod kMethod>
KernelPtr create(const Problem& problem) {
  const auto* param = problem.as<op::NarrowMatMul>();
  if (param == nullptr) return create_narrow_matmul(problem, kMethod, Epilogue(0, 0, {}));
  if (!Epilogue::supports(problem)) return nullptr;
  return create_narrow_matmul(problem, kMethod, Epilogue(problem, param->activation));
}

template <NarrowMethod kMethod>
Algorithm row() {
  return {.name = algorithm_name(kMethod), .create = create<kMethod>, .takes_rare_dtypes = true};
}

}  // namespace

std::string_view algorithm_name(NarrowMethod method) {
  constexpr std::string_view kNames[] = {"gemv", "gemm", "int8"};
  return kNames[static_cast<int>(method)];
}

const simd::IntegerStripKernels* integer_kernels_for(const Problem& problem) {
  const bool may_round =
      !problem.is<op::NarrowMatMul>() && problem.param.as<schema::BlockQuantizedParam>().may_round_x;
  return may_round ? simd::integer_strip_kernels(weight_format(problem)) : nullptr;
}

KernelPtr create_narrow_matmul(const Problem& problem, NarrowMethod method, const Epilogue& epilogue) {
  if (problem.inputs[0].dtype != DType::Float32 || problem.inputs[0].count() == 0) return nullptr;
  if (method == NarrowMethod::Gemm) return std::make_unique<PanelKernel>(problem, epilogue);
  if (method == NarrowMethod::Gemv) return std::make_unique<DirectKernel>(problem, epilogue, nullptr);
  const simd::IntegerStripKernels* integers = integer_kernels_for(problem);
  if (integers == nullptr) return nullptr;
  return std::make_unique<DirectKernel>(problem, epilogue, integers);
}

Algorithms narrow_matmul_algorithms() {
  using enum NarrowMethod;
  return concatenate(
      {for_operators({op::BlockQuantizedMatMul::name}, {row<Gemm>(), row<Gemv>(), row<Int8>()}),
       for_operators({op::NarrowMatMul::name}, {row<Gemm>(), row<Gemv>()})});
}

}  // namespace graven::dnn::cpu
