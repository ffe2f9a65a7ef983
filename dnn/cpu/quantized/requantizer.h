#pragma once

#include "dnn/cpu/quantized/quantize_simd.h"
#include "dnn/float_epilogue.h"
#include "dnn/quantized_geometry.h"
#include "schema/activation.h"

namespace graven::dnn::cpu {

// The last step of each quantised kernel: from sums to the output.
class Requantizer {
 public:
  static constexpr int64_t kMostRowColumns = 4 * simd::kMostLanes;

  explicit Requantizer(const Problem& problem);
  // For a problem that has neither an addend nor an activation of its own.
  Requantizer(const Problem& problem, const FloatEpilogue& epilogue);

  // Writes the block from element `offset` of the output on.
  void finish(const Call& call, simd::SumBlock block, int64_t offset) const;
  // For sums of flipped bytes times weights. The block starts at an output pixel, counted over the batch.
  // A row is one pixel, or all channels of several, in at most kMostRowColumns and without a float bias.
  void finish_products(const Call& call, simd::SumBlock block, const int32_t* weight_sums, int64_t pixel,
                       int64_t channel) const;

  uint8_t x_flip() const { return simd::flip_for(steps.x_dtype); }
  // The zero point of x after the flip.
  uint8_t x_zero() const { return simd::unsigned_zero_point(steps.x); }
  // Each element of the addend is read just before that of the output is written.
  bool may_overwrite(size_t input) const {
    return input > 0 && input == steps.z_input && steps.z_dtype == steps.y_dtype;
  }

  math::Requantization steps;
  simd::Activation activation;  // It stands for that of `steps`.
  const simd::QuantizeKernels& kernels = simd::quantize_kernels();

 private:
  const int64_t channels_;
  int float_bias_input_ = 0;
};

}  // namespace graven::dnn::cpu
