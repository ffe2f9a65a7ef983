#include "dnn/cuda/fused/gating.h"

#include "dnn/float_epilogue.h"
#include "dnn/geometry.h"
#include "dnn/operators.h"

namespace graven::dnn::cuda {

std::optional<Gating> gating_of(const Problem& problem) {
  if (!problem.is<op::Elemwise, op::FusedElemwise>() || problem.inputs.size() != 2 ||
      problem.inputs[0] != problem.inputs[1])
    return std::nullopt;
  const std::vector<schema::Instruction> program = elemwise_program(problem);
  const auto multiplies = [&](size_t a, size_t b) {
    const schema::Instruction& last = program.back();
    return last.mode() == schema::ElemwiseMode::Multiply &&
           ((last.a() == a && last.b() == b) || (last.a() == b && last.b() == a));
  };
  if (program.size() == 1 && multiplies(0, 1)) return Gating{0};
  const size_t gate = program[0].a(), activated = problem.inputs.size();
  const std::optional<schema::Activation> activation = unary_activation(program[0].mode());
  if (program.size() != 2 || !activation || !multiplies(activated, 1 - gate)) return std::nullopt;
  return Gating{gate, *activation};
}

std::optional<size_t> gating_between(const Dag& dag, size_t one, size_t other) {
  const std::vector<Dag::Reader> first = dag.readers(one), second = dag.readers(other);
  if (first.empty() || second.empty() || first[0].node != second[0].node || !gating_of(dag[first[0].node]))
    return std::nullopt;
  return first[0].node;
}

}  // namespace graven::dnn::cuda
