#include "schema/normalization.h"

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/cpu/simd/reduce.h"
#include "dnn/cpu/simd/transpose.h"
#include "dnn/cpu/support.h"
#include "dnn/geometry.h"

namespace graven::dnn::cpu {
namespace {

constexpr int64_t kBlockLines = 16;
// Shorter lines leave vectors mostly empty, and a fused loop works across them.
constexpr int64_t kShortestLine = 12;

// As many as stay in the first cache from one pass to the next.
int64_t rows_together(int64_t count) {
  constexpr int64_t kCachedFloats = 2048;
  return std::clamp<int64_t>(kCachedFloats / std::max<int64_t>(count, 1), 1, kBlockLines);
}

class Softmax final : public Kernel {
 public:
  static bool supports(const Problem& problem) {
    const AxisSplit x = split_at(problem.inputs[0].shape, problem.param.as<schema::SoftmaxParam>().axis);
    return is_plain_float32(problem) && x.extent >= kShortestLine;
  }

  explicit Softmax(const Problem& problem)
      : split_(split_at(problem.inputs[0].shape, problem.param.as<schema::SoftmaxParam>().axis)),
        log_(problem.param.as<schema::SoftmaxParam>().log),
        lines_(
            workspace_.add<float>(split_.inner > 1 ? kBlockLines * split_.extent : 0, threads_of(problem))) {}

  int64_t workspace_bytes() const override { return workspace_.bytes(); }
  bool may_overwrite(size_t) const override { return true; }

  void run(const Call& call) override { split_.inner == 1 ? run_rows(call) : run_strided(call); }

 private:
  // Of at most kBlockLines rows.
  void softmax(const float* x, float* y, int64_t rows) const {
    const int64_t count = split_.extent;
    float of_row[kBlockLines];  // Its largest value, and then the sum of its exponentials.
    for (int64_t i = 0; i < rows; ++i) of_row[i] = kernels_.largest(x + i * count, count);
    for (int64_t i = 0; i < rows; ++i)
      of_row[i] = kernels_.exponentials(x + i * count, count, of_row[i], log_, y + i * count);
    for (int64_t i = 0; i < rows; ++i)
      kernels_.rescale(y + i * count, count, log_ ? 1 : 1 / of_row[i], log_ ? -std::log(of_row[i]) : 0);
  }

  void run_rows(const Call& call) const {
    const int64_t count = split_.extent;
    pool_of(call.stream).for_ranges(split_.outer, 2 * count, [&](Range rows, int) {
      const int64_t together = rows_together(count);
      for (int64_t row = rows.begin; row < rows.end; row += together)
        softmax(call.in<float>(0) + row * count, call.out<float>() + row * count,
                std::min(together, rows.end - row));
    });
  }

  // A block of lines is turned into rows and back.
  void run_strided(const Call& call) const {
    const int64_t count = split_.extent;
    const int64_t blocks = ceil_div(split_.inner, kBlockLines);
    pool_of(call.stream)
        .for_ranges(split_.outer * blocks, 4 * kBlockLines * count, [&](Range range, int thread) {
          float* rows = lines_.in(call, thread);
          for (int64_t index = range.begin; index < range.end; ++index) {
            const int64_t first = index % blocks * kBlockLines;
            const int64_t lines = std::min(kBlockLines, split_.inner - first);
            const int64_t start = index / blocks * count * split_.inner + first;
            transpose_(call.in<float>(0) + start, split_.inner, rows, count, count, lines);
            softmax(rows, rows, lines);
            transpose_(rows, count, call.out<float>() + start, split_.inner, lines, count);
          }
        });
  }

  const simd::ReduceKernels& kernels_ = simd::reduce_kernels();
  const simd::TransposeFunction<float> transpose_ = simd::transpose_function();
  AxisSplit split_;
  bool log_;
  WorkspaceLayout workspace_;
  WorkspaceLayout::Part<float> lines_;
};

class LayerNorm final : public Kernel {
 public:
  static bool supports(const Problem& problem) { return is_plain_float32(problem); }

  explicit LayerNorm(const Problem& problem)
      : param_(problem.param.as<schema::LayerNormParam>()),
        rows_(problem.outputs[1].count()),
        count_(problem.inputs[0].count() / rows_),
        is_affine_(problem.inputs.size() > 1) {}

  bool may_overwrite(size_t input) const override { return input == 0; }

  void run(const Call& call) override {
    const float* gamma = is_affine_ ? call.in<float>(1) : nullptr;
    const float* beta = is_affine_ ? call.in<float>(2) : nullptr;
    const int64_t together = rows_together(count_);
    pool_of(call.stream).for_ranges(rows_, count_, [&](Range rows, int) {
      for (int64_t row = rows.begin; row < rows.end; row += together) {
        kernels_.normalize({call.in<float>(0) + row * count_, std::min(together, rows.end - row), count_,
                            !param_.rms, static_cast<float>(param_.epsilon), gamma, beta,
                            call.out<float>() + row * count_, call.out<float>(1) + row,
                            call.out<float>(2) + row});
      }
    });
  }

 private:
  const simd::ReduceKernels& kernels_ = simd::reduce_kernels();
  schema::LayerNormParam param_;
  int64_t rows_, count_;
  bool is_affine_;
};

}  // namespace

Algorithms normalization_algorithms() {
  return {{"LayerNorm", "vector", create_if_supported<LayerNorm>},
          {"Softmax", "vector", create_if_supported<Softmax>}};
}

}  // namespace graven::dnn::cpu
