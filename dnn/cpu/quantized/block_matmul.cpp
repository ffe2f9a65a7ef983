// BlockQuantizedMatMul. GEMV and GEMM read one packed copy of the weights, which is no larger than the codes.
#include <cstring>

#include "dnn/block_quantized_geometry.h"
#include "dnn/cpu/gemm/gemm.h"
#include "dnn/cpu/last_prepared.h"
#include "dnn/cpu/processor.h"
#include "dnn/cpu/quantized/block_matmul_simd.h"
#include "dnn/cpu/quantized/family.h"

namespace graven::dnn::cpu {
namespace {

// What both kernels share: the matrix, cut into strips of the result's columns.
class StripKernel : public Kernel {
 public:
  static bool supports(const Problem& problem) {
    return problem.inputs[0].dtype == DType::Float32 && problem.inputs[0].count() > 0;
  }

  int64_t workspace_bytes() const override { return workspace_.bytes(); }

  void prepare(Weights& weights, Stream& stream) override {
    for (PackedOperand* operand : {&words_, &scales_, &zero_points_}) operand->prepare(weights, stream);
  }

 protected:
  explicit StripKernel(const Problem& problem)
      : w_(block_geometry(problem)),
        kernels_(simd::block_kernels(w_.bits, w_.has_zero_points)),
        m_(problem.outputs[0].count() / w_.rows),
        strips_(ceil_div(w_.rows, kernels_.strip_width)),
        row_words_(w_.row_bytes() / int64_t{sizeof(uint32_t)}) {
    const uint32_t top_bits = UINT32_MAX / ((1U << w_.bits) - 1) << (w_.bits - 1);
    words_ = in_strips<uint32_t>(problem, kCodesInput, row_words_, [top_bits](const void* codes, int64_t at) {
      uint32_t word = 0;
      std::memcpy(&word, static_cast<const uint32_t*>(codes) + at, sizeof(word));
      return word ^ top_bits;
    });
    scales_ = floats_in_strips(problem, kScalesInput, 0);
    if (w_.has_zero_points)
      zero_points_ = floats_in_strips(problem, kZeroPointsInput, w_.default_zero_point());
  }

  // Once in a run, since it packs what is not constant.
  simd::BlockStrip first_strip(const Call& call) const {
    return {words_.get<uint32_t>(call), scales_.get(call),
            w_.has_zero_points ? zero_points_.get(call) : nullptr, w_.blocks, row_words_ / w_.blocks};
  }

  simd::BlockStrip strip_at(simd::BlockStrip first, int64_t index) const {
    const int64_t column = columns_of(index).begin;
    first.words += column * row_words_;
    first.scales += column * w_.blocks;
    if (w_.has_zero_points) first.zero_points += column * w_.blocks;
    return first;
  }

  Range columns_of(int64_t strip) const {
    return {strip * kernels_.strip_width, std::min((strip + 1) * kernels_.strip_width, w_.rows)};
  }

  BlockGeometry w_;
  simd::BlockKernels kernels_;
  int64_t m_, strips_;
  WorkspaceLayout workspace_;

 private:
  // An input whose rows have `length` elements, each of which is read(source, its index).
  template <class T, class Read>
  PackedOperand in_strips(const Problem& problem, size_t input, int64_t length, Read read) {
    const int64_t width = kernels_.strip_width;
    const auto pack = [this, width, length, read](const void* source, int64_t strip, T* packed) {
      const Range rows = columns_of(strip);
      packed += rows.begin * length;
      if (rows.size() < width) std::fill_n(packed, width * length, T{});
      for (int64_t lane = 0; lane < rows.size(); ++lane) {
        for (int64_t i = 0; i < length; ++i)
          packed[i * width + lane] = read(source, (rows.begin + lane) * length + i);
      }
    };
    const std::string layout = fmt::format("strips {} of input {} at {} bits", width, input, w_.bits);
    return {problem, input, layout, strips_ * width * length, strips_, pack, workspace_};
  }

  PackedOperand floats_in_strips(const Problem& problem, size_t input, double less) {
    const DType dtype = problem.inputs[input].dtype;
    return in_strips<float>(problem, input, w_.blocks, [dtype, less](const void* values, int64_t at) {
      return static_cast<float>(load_element<double>(values, dtype, at) - less);
    });
  }

  int64_t row_words_;
  PackedOperand words_, scales_, zero_points_;
};

// Converts the codes in registers, again for each row of x.
class BlockGemv final : public StripKernel {
 public:
  explicit BlockGemv(const Problem& problem)
      : StripKernel(problem), padded_(workspace_.add<float>(is_ragged() ? m_ * w_.padded_columns() : 0)) {}

  void run(const Call& call) override {
    const simd::BlockStrip first = first_strip(call);
    const float* x = rows_of_whole_blocks(call);
    const int64_t depth = w_.padded_columns();
    pool_of(call.stream).for_ranges(strips_, 4 * m_ * depth, [&](Range strips, int) {
      const FlushDenormals flush;
      for (int64_t index = strips.begin; index < strips.end; ++index) {
        const Range columns = columns_of(index);
        for (int64_t row = 0; row < m_; ++row) {
          kernels_.gemv(x + row * depth, strip_at(first, index),
                        call.out<float>() + row * w_.rows + columns.begin, columns.size());
        }
      }
    });
  }

 private:
  bool is_ragged() const { return w_.columns != w_.padded_columns(); }

  const float* rows_of_whole_blocks(const Call& call) const {
    if (!is_ragged()) return call.in<float>(0);
    float* padded = padded_.in(call);
    std::fill_n(padded, m_ * w_.padded_columns(), 0.0F);
    for (int64_t row = 0; row < m_; ++row)
      std::copy_n(call.in<float>(0) + row * w_.columns, w_.columns, padded + row * w_.padded_columns());
    return padded;
  }

  WorkspaceLayout::Part<float> padded_;
};

// A task dequantises one strip, which stays in the cache while a block of rows is multiplied by it.
class BlockGemm final : public StripKernel {
 public:
  explicit BlockGemm(const Problem& problem)
      : StripKernel(problem),
        gemm_({m_, kernels_.strip_width, w_.columns}, 1),
        row_blocks_(ceil_div(m_, kMostRows)),
        panels_(workspace_.add<float>(kernels_.strip_width * w_.padded_columns(), threads_of(problem))),
        last_strip_(threads_of(problem)) {}

  void run(const Call& call) override {
    const simd::BlockStrip first = first_strip(call);
    last_strip_.forget_all();
    pool_of(call.stream).for_each(row_blocks_ * strips_, [&](int64_t task, int thread) {
      const FlushDenormals flush;
      const int64_t index = task % strips_;
      float* panels = panels_.in(call, thread);
      if (!last_strip_.repeats(thread, index))
        kernels_.dequantize(strip_at(first, index), panels, gemm_.panel_width());
      const Range rows = part_of(m_, row_blocks_, task / strips_, simd::kTileRows);
      const Range columns = columns_of(index);
      gemm_.multiply({.m = rows.size(),
                      .n = columns.size(),
                      .a = call.in<float>(0) + rows.begin * w_.columns,
                      .a_stride = w_.columns,
                      .k = w_.columns,
                      .b = panels,
                      .panel_stride = w_.padded_columns() * gemm_.panel_width(),
                      .out = call.out<float>() + rows.begin * w_.rows + columns.begin,
                      .out_stride = w_.rows});
    });
  }

 private:
  // Dequantising a strip takes as long as multiplying a few rows by it.
  static constexpr int64_t kMostRows = 24 * simd::kTileRows;

  Gemm gemm_;
  int64_t row_blocks_;
  WorkspaceLayout::Part<float> panels_;
  LastPrepared last_strip_;
};

}  // namespace

Algorithms block_quantized_algorithms() {
  return for_operators({"BlockQuantizedMatMul"},
                       {{.name = "gemm", .create = create_if_supported<BlockGemm>},
                        {.name = "gemv", .create = create_if_supported<BlockGemv>}});
}

}  // namespace graven::dnn::cpu
