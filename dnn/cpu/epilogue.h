#pragma once

#include "dnn/algorithm.h"
#include "dnn/cpu/simd/activation.h"
#include "schema/activation.h"

namespace graven::dnn::cpu {

// The optional inputs 2 and 3 of ConvBias and MatMul, as the kernels take them.
class Epilogue {
 public:
  // Kernels take a bias per column and one addend of the output's shape.
  static bool supports(const Problem& problem);
  Epilogue(const Problem& problem, const schema::Activation& stored);

  const float* bias(const Call& call) const {
    return bias_input_ > 0 ? call.in<float>(bias_input_) : nullptr;
  }
  const float* addend(const Call& call) const {
    return addend_input_ > 0 ? call.in<float>(addend_input_) : nullptr;
  }
  bool is_addend(size_t input) const { return input > 0 && input == addend_input_; }

  const simd::Activation activation;

 private:
  size_t bias_input_ = 0, addend_input_ = 0;
};

}  // namespace graven::dnn::cpu
