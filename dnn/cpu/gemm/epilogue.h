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
  // From these inputs of the Call, each 0 if it is absent.
  Epilogue(size_t bias_input, size_t addend_input, const schema::Activation& stored);

  template <class T = float>
  const T* bias(const Call& call) const {
    return bias_input_ > 0 ? call.in<T>(bias_input_) : nullptr;
  }
  template <class T = float>
  const T* addend(const Call& call) const {
    return addend_input_ > 0 ? call.in<T>(addend_input_) : nullptr;
  }
  template <class T = float>
  const simd::BasicActivation<T>& activation() const {
    return std::get<simd::BasicActivation<T>>(activations_);
  }
  bool is_addend(size_t input) const { return input > 0 && input == addend_input_; }

 private:
  std::pair<simd::Activation, simd::BasicActivation<double>> activations_;
  size_t bias_input_, addend_input_;
};

}  // namespace graven::dnn::cpu
