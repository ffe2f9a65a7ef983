#include <algorithm>

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/loops/box.h"
#include "dnn/cpu/loops/family.h"
#include "dnn/cpu/loops/scan_simd.h"
#include "dnn/geometry.h"
#include "schema/selection.h"

namespace graven::dnn::cpu {
namespace {

class Scan final : public Kernel {
 public:
  static bool supports(const Problem& problem) {
    return simd::scan_function(problem.inputs[0].dtype, false) != nullptr;
  }

  explicit Scan(const Problem& problem)
      : param_(problem.param.as<schema::CumulativeParam>()),
        x_(split_at(problem.inputs[0].shape, param_.axis)),
        size_(size_of(problem.inputs[0].dtype)),
        function_(simd::scan_function(problem.inputs[0].dtype, param_.product)) {
    store_element(&identity_, problem.inputs[0].dtype, 0, int64_t{param_.product ? 1 : 0});
  }

  void run(const Call& call) override {
    const int64_t blocks = ceil_div(x_.inner, simd::ScanLines::kMost);
    pool_of(call.stream).for_ranges(x_.outer * blocks, x_.extent * x_.inner / blocks, [&](Range tasks, int) {
      if (blocks == 1) return scan(call, tasks, 0);
      for (int64_t task = tasks.begin; task < tasks.end; ++task)
        scan(call, {task / blocks, task / blocks + 1}, task % blocks * simd::ScanLines::kMost);
    });
  }

 private:
  void scan(const Call& call, Range matrices, int64_t first_line) const {
    const int64_t start =
        (matrices.begin * x_.extent + (param_.reverse ? x_.extent - 1 : 0)) * x_.inner + first_line;
    simd::ScanLines lines{std::min(simd::ScanLines::kMost, x_.inner - first_line), x_.extent,
                          param_.reverse ? -x_.inner : x_.inner, matrices.size(), x_.extent * x_.inner};
    std::byte* y = call.out<std::byte>() + start * size_;
    // The same results, each one place later.
    if (param_.exclusive) {
      copy_box({lines.count, lines.matrices, 1, 1}, size_,
               {reinterpret_cast<const std::byte*>(&identity_), {}}, {y, {1, lines.matrix_stride}});
      if (--lines.length == 0) return;
      y += lines.stride * size_;
    }
    function_(call.in<std::byte>(0) + start * size_, y, lines);
  }

  schema::CumulativeParam param_;
  AxisSplit x_;
  int64_t size_;
  simd::ScanFunction function_;
  int64_t identity_ = 0;  // As it is stored.
};

}  // namespace

Algorithms scan_algorithms() {
  return {{"Cumulative", "lines", create_if_supported<Scan>}};
}

}  // namespace graven::dnn::cpu
