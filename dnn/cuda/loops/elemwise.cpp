#include "dnn/cuda/loops/elemwise.h"

#include <algorithm>

#include "dnn/cuda/loops/family.h"
#include "dnn/cuda/stream.h"
#include "dnn/geometry.h"

namespace graven::dnn::cuda {
namespace {

template <class P>
class Interpreter final : public Kernel {
 public:
  static bool supports(const Problem& problem) {
    if constexpr (std::is_same_v<P, AnyProgram>) return true;
    const DType dtype = problem.outputs[0].dtype;
    const std::vector<schema::Instruction> steps = elemwise_program(problem);
    const auto is_on_bits = [](const auto& step) { return signature(step.mode()).domain == Domain::Bits; };
    return (dtype == DType::Float16 || dtype == DType::Float32) && problem.inputs.size() <= P::kMaxInputs &&
           std::ranges::count(problem.inputs, dtype, &TensorDesc::dtype) == std::ssize(problem.inputs) &&
           steps.size() <= P::kMaxSteps && std::ranges::none_of(steps, is_on_bits);
  }

  explicit Interpreter(const Problem& problem) {
    program_.count = problem.outputs[0].count();
    for (const TensorDesc& input : problem.inputs)
      program_.inputs[program_.input_count++] = {nullptr, input.dtype,
                                                 broadcast_indexer(input.shape, problem.outputs[0].shape)};
    const std::vector<DType> dtypes = program_dtypes(problem);
    for (const schema::Instruction& instruction : elemwise_program(problem)) add_step(instruction, dtypes);
  }

  bool may_overwrite(size_t input) const override {
    return program_.inputs[input].at.is_contiguous() && program_.inputs[input].at.count() == program_.count;
  }

  void run(const Call& call) override {
    for (int i = 0; i < program_.input_count; ++i) program_.inputs[i].data = call.inputs[i];
    program_.y = call.outputs[0];
    cuda::run(queue_of(call), program_);
  }

 private:
  void add_step(const schema::Instruction& instruction, const std::vector<DType>& dtypes) {
    const ElemwiseMode mode = instruction.mode();
    const int result = program_.input_count + program_.step_count;
    typename P::Step& step = program_.steps[program_.step_count++];
    step = {.mode = mode,
            .arity = static_cast<uint8_t>(signature(mode).arity),
            .operand_dtype = dtypes[mode == ElemwiseMode::Where ? instruction.b() : instruction.a()],
            .result_dtype = dtypes[result]};
    const int operands[] = {instruction.a(), instruction.b(), instruction.c()};
    for (int i = 0; i < step.arity; ++i) {
      step.operands[i] = static_cast<uint8_t>(operands[i]);
      if (operands[i] >= program_.input_count && operands[i] != result - 1)
        program_.steps[operands[i] - program_.input_count].is_read_later = true;
    }
  }

  P program_{};
};

class ArithmeticKernel final : public Kernel {
 public:
  static bool supports(const Problem& problem) {
    return problem.inputs.size() == 2 && is_supported(describe(problem));
  }

  explicit ArithmeticKernel(const Problem& problem) : arithmetic_(describe(problem)) {}

  bool may_overwrite(size_t input) const override {
    return (input == 0 ? arithmetic_.a_at : arithmetic_.b_at).is_contiguous();
  }

  void run(const Call& call) override {
    std::tie(arithmetic_.a, arithmetic_.b, arithmetic_.y) =
        std::tie(call.inputs[0], call.inputs[1], call.outputs[0]);
    cuda::run(queue_of(call), arithmetic_);
  }

 private:
  static Arithmetic describe(const Problem& problem) {
    const TensorDesc& y = problem.outputs[0];
    return {y.dtype, problem.param.as<schema::ElemwiseParam>().mode,
            broadcast_indexer(problem.inputs[0].shape, y.shape),
            broadcast_indexer(problem.inputs[1].shape, y.shape)};
  }

  Arithmetic arithmetic_;
};

KernelPtr cast(const Problem& problem) {
  return make_kernel([from = problem.inputs[0].dtype, to = problem.outputs[0].dtype,
                      count = problem.outputs[0].count()](const Call& call) {
    run(queue_of(call), Conversion{from, to, count, call.inputs[0], call.outputs[0]});
  });
}

}  // namespace

Algorithms elemwise_algorithms() {
  return concatenate({
      {{"Elemwise", "arithmetic", create_if_supported<ArithmeticKernel>}},
      for_operators({"Elemwise", "FusedElemwise"},
                    {{.name = "vectors", .create = create_if_supported<Interpreter<FloatProgram>>},
                     {.name = "scalars", .create = create_if_supported<Interpreter<AnyProgram>>}}),
      {{"Cast", "convert", cast}},
  });
}

}  // namespace graven::dnn::cuda
