#include "dnn/cpu/gemm/epilogue.h"

#include "dnn/cpu/simd/elemwise.h"
#include "dnn/math/elemwise.h"

namespace graven::dnn::cpu {
namespace {

bool has_column_bias(const Problem& problem) {
  const TensorDesc& bias = problem.inputs[2];
  const int64_t columns = problem.outputs[0].shape.back();
  return bias.count() == columns && (bias.rank() == 0 || bias.shape.back() == columns);
}

template <schema::ActivationKind kKind>
void activate_doubles(double* values, int64_t count, double alpha, double beta) {
  for (int64_t i = 0; i < count; ++i) values[i] = math::activate(kKind, values[i], alpha, beta);
}

simd::BasicActivation<double> on_doubles(const schema::Activation& stored) {
  using Kind = schema::ActivationKind;
  static constexpr auto kFunctions = []<size_t... kKinds>(std::index_sequence<kKinds...>) {
    return std::array{&activate_doubles<static_cast<Kind>(kKinds)>...};
  }(std::make_index_sequence<static_cast<size_t>(Kind::MAX) + 1>());
  if (stored.kind() == Kind::Identity) return {};
  return {.function = kFunctions[static_cast<size_t>(stored.kind())],
          .alpha = stored.alpha(),
          .beta = stored.beta()};
}

}  // namespace

bool Epilogue::supports(const Problem& problem) {
  if (problem.inputs.size() == 2 || has_column_bias(problem)) return true;
  return problem.inputs.size() == 3 && problem.inputs[2].count() == problem.outputs[0].count();
}

Epilogue::Epilogue(size_t bias_input, size_t addend_input, const schema::Activation& stored)
    : activations_(simd::make_activation(stored), on_doubles(stored)),
      bias_input_(bias_input),
      addend_input_(addend_input) {}

Epilogue::Epilogue(const Problem& problem, const schema::Activation& stored) : Epilogue(0, 0, stored) {
  if (problem.inputs.size() > 2) (has_column_bias(problem) ? bias_input_ : addend_input_) = 2;
  if (problem.inputs.size() > 3) addend_input_ = 3;
}

}  // namespace graven::dnn::cpu
