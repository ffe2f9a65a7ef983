#include "dnn/cpu/quantized/requantizer.h"

#include <algorithm>

#include "dnn/cpu/simd/elemwise.h"
#include "schema/quantization.h"

namespace graven::dnn::cpu {
namespace {

template <class T>
const T* repeat(const T* values, int64_t count, std::span<T> to) {
  for (int64_t i = 0; i < std::ssize(to); ++i) to[i] = i < count ? values[i] : to[i - count];
  return to.data();
}

}  // namespace

Requantizer::Requantizer(const Problem& problem)
    : steps(requantization_of(problem)),
      activation(simd::make_activation(problem.param.as<schema::QuantizedParam>().activation)),
      channels_(problem.outputs[0].rank() > 0 ? problem.outputs[0].shape.back() : 1) {}

Requantizer::Requantizer(const Problem& problem, const FloatEpilogue& epilogue) : Requantizer(problem) {
  steps.z_input = epilogue.addend_input;
  activation = simd::make_activation(epilogue.activation);
  float_bias_input_ = epilogue.bias_input;
}

void Requantizer::finish_products(const Call& call, simd::SumBlock block, const int32_t* weight_sums,
                                  int64_t pixel, int64_t channel) const {
  block.scale = steps.x.scale;
  block.weight_sums = weight_sums;
  block.weight_scales = call.in<float>(kWeightScaleInput) + channel;
  block.bias = call.in<int32_t>(kBiasInput) + channel;
  if (float_bias_input_ > 0) block.float_bias = call.in<float>(float_bias_input_) + channel;
  block.stride = std::max(channels_, block.columns);
  float scales[kMostRowColumns];
  int32_t biases[kMostRowColumns];
  if (block.columns > channels_) {
    block.weight_scales = repeat(block.weight_scales, channels_, {scales, scales + block.columns});
    block.bias = repeat(block.bias, channels_, {biases, biases + block.columns});
  }
  finish(call, block, pixel * channels_ + channel);
}

void Requantizer::finish(const Call& call, simd::SumBlock block, int64_t offset) const {
  const auto bytes_before = [&](DType dtype) { return is_byte(dtype) ? offset : offset * 4; };
  if (steps.z_input > 0) block.z = call.in<std::byte>(steps.z_input) + bytes_before(steps.z_dtype);
  block.y = call.out<std::byte>() + bytes_before(steps.y_dtype);
  kernels.requantize(steps, activation, block);
}

}  // namespace graven::dnn::cpu
