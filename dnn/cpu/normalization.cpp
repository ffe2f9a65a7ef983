#include "schema/normalization.h"

#include "dnn/cpu/algorithms.h"
#include "dnn/cpu/host_device.h"
#include "dnn/cpu/simd/reduce.h"
#include "dnn/cpu/simd/transpose.h"
#include "dnn/geometry.h"

namespace graven::dnn::cpu {
namespace {

class Softmax final : public Kernel {
 public:
  static bool supports(const Problem& problem) { return is_plain_float32(problem); }

  explicit Softmax(const Problem& problem)
      : split_(split_at(problem.inputs[0].shape, problem.param.as<schema::SoftmaxParam>().axis)),
        log_(problem.param.as<schema::SoftmaxParam>().log),
        lines_(
            workspace_.add<float>(split_.inner > 1 ? kBlockLines * split_.extent : 0, threads_of(problem))) {}

  int64_t workspace_bytes() const override { return workspace_.bytes(); }
  bool may_overwrite(size_t) const override { return true; }

  void run(const Call& call) override { split_.inner == 1 ? run_rows(call) : run_strided(call); }

 private:
  static constexpr int64_t kBlockLines = 16;

  void run_rows(const Call& call) const {
    const int64_t count = split_.extent;
    pool_of(call.stream).for_ranges(split_.outer, 2 * count, [&](Range rows, int) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        kernels_.softmax(call.in<float>(0) + row * count, call.out<float>() + row * count, count, log_);
      }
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
            for (int64_t row = 0; row < lines; ++row)
              kernels_.softmax(rows + row * count, rows + row * count, count, log_);
            transpose_(rows, count, call.out<float>() + start, split_.inner, lines, count);
          }
        });
  }

  const simd::ReduceKernels& kernels_ = simd::reduce_kernels();
  const simd::TransposeFunction transpose_ = simd::transpose_function();
  AxisSplit split_;
  bool log_;
  WorkspaceLayout workspace_;
  WorkspaceLayout::Part<float> lines_;
};

}  // namespace

Algorithms normalization_algorithms() {
  return {{"Softmax", "vector", create_if_supported<Softmax>}};
}

}  // namespace graven::dnn::cpu
