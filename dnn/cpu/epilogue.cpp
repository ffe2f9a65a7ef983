#include "dnn/cpu/epilogue.h"

#include "dnn/cpu/simd/elemwise.h"

namespace graven::dnn::cpu {
namespace {

bool has_column_bias(const Problem& problem) {
  const TensorDesc& bias = problem.inputs[2];
  const int64_t columns = problem.outputs[0].shape.back();
  return bias.count() == columns && (bias.rank() == 0 || bias.shape.back() == columns);
}

}  // namespace

bool Epilogue::supports(const Problem& problem) {
  if (problem.inputs.size() == 2 || has_column_bias(problem)) return true;
  return problem.inputs.size() == 3 && problem.inputs[2].count() == problem.outputs[0].count();
}

Epilogue::Epilogue(const Problem& problem, const schema::Activation& stored)
    : activation(simd::make_activation(stored)) {
  if (problem.inputs.size() > 2) (has_column_bias(problem) ? bias_input_ : addend_input_) = 2;
  if (problem.inputs.size() > 3) addend_input_ = 3;
}

}  // namespace graven::dnn::cpu
