// QuantizedMatMul of a row or two with weights as they lie, where those are not a constant.
#include "dnn/cpu/host_device.h"
#include "dnn/cpu/quantized/family.h"
#include "dnn/cpu/quantized/gemm_simd.h"
#include "dnn/cpu/quantized/requantizer.h"

namespace graven::dnn::cpu {
namespace {

constexpr int64_t kBlockColumns = 1024;

class UnpackedQuantizedMatMul final : public Kernel {
 public:
  static bool supports(const Problem& problem) {
    return problem.inputs[0].count() > 0 && linear_geometry(problem).w_strides.output == 1;
  }

  explicit UnpackedQuantizedMatMul(const Problem& problem)
      : linear_(linear_geometry(problem)), requantizer_(problem) {}

  void run(const Call& call) override {
    const WindowGeometry& g = linear_.g;
    const int64_t blocks = ceil_div(g.out_channels, kBlockColumns);
    const int64_t cost = g.in_channels * g.out_channels / blocks / 8;
    pool_of(call.stream).for_ranges(g.batch * g.width.out * blocks, cost, [&](Range tasks, int) {
      for (int64_t task = tasks.begin; task < tasks.end; ++task)
        multiply(call, task / blocks, task % blocks * kBlockColumns);
    });
  }

 private:
  // `row` counts through the batch.
  void multiply(const Call& call, int64_t row, int64_t column) const {
    const int64_t m = linear_.g.width.out, n = linear_.g.out_channels, k = linear_.g.in_channels;
    const int64_t columns = std::min(kBlockColumns, n - column);
    const uint8_t* x = call.in<uint8_t>(0) + (linear_.x_sample(row / m) * m + row % m) * k;
    const int8_t* w =
        call.in<int8_t>(kWeightInput) + linear_.weight_at(linear_.filter_of(row / m), column, 0);
    alignas(64) int32_t sums[kBlockColumns];
    std::fill_n(sums, round_up(columns, simd::kMostLanes), 0);
    add_row_({x, requantizer_.x_flip(), requantizer_.x_zero()}, {w, k, linear_.w_strides.channel, columns},
             sums);
    requantizer_.finish_products(call, {sums, kBlockColumns, 1, columns}, nullptr, row, column);
  }

  const LinearGeometry linear_;
  const Requantizer requantizer_;
  const simd::AddRowFunction add_row_ = simd::add_row_function();
};

}  // namespace

Algorithms quantized_unpacked_algorithms() {
  return {{"QuantizedMatMul", "unpacked", create_if_supported<UnpackedQuantizedMatMul>}};
}

}  // namespace graven::dnn::cpu
