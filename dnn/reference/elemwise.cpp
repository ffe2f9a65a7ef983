#include "dnn/math/elemwise.h"

#include "base/elemwise_modes.h"
#include "dnn/reference/loops.h"

namespace graven::dnn::reference {
namespace {

// A value of a program. A bool sets both fields, since it can meet either kind.
struct Value {
  double real = 0;
  int64_t integer = 0;
};

Value from_real(double real) {
  return {real, real != 0 ? 1 : 0};
}

Value from_integer(int64_t integer) {
  return {static_cast<double>(integer), integer};
}

// Later instructions must see the wrapped value of a narrow integer.
int64_t narrowed(int64_t value, DType dtype) {
  int64_t stored = 0;
  store_element(&stored, dtype, 0, value);
  return load_element<int64_t>(&stored, dtype, 0);
}

Value execute(const schema::Instruction& step, const Value* values, const std::vector<DType>& dtypes,
              DType result) {
  const DType operand = dtypes[step.mode() == ElemwiseMode::Where ? step.b() : step.a()];
  const Value a = values[step.a()];
  const Value b = values[step.b()];
  const Value c = values[step.c()];
  if (is_float(operand)) return from_real(math::on_floats(step.mode(), a.real, b.real, c.real));
  if (operand == DType::UInt64)
    return from_integer(math::on_uint64(step.mode(), a.integer, b.integer, c.integer));
  const int64_t wide =
      math::on_integers(step.mode(), operand == DType::Bool, a.integer, b.integer, c.integer);
  return from_integer(narrowed(wide, result));
}

KernelPtr elemwise(const Problem& problem) {
  const std::vector<schema::Instruction> program = elemwise_program(problem);
  const std::vector<DType> dtypes = program_dtypes(problem);
  std::vector<Indexer> input_at;
  for (const TensorDesc& input : problem.inputs) {
    input_at.push_back(broadcast_indexer(input.shape, problem.outputs[0].shape));
  }
  const int64_t count = problem.outputs[0].count();
  return loops(problem, [=](const Io& io) {
    Value values[kMaxProgramValues];
    for (int64_t position = 0; position < count; ++position) {
      size_t next = 0;
      for (; next < input_at.size(); ++next) {
        const int64_t offset = input_at[next](position);
        values[next] = is_float(dtypes[next]) ? from_real(io.in(next)[offset])
                                              : from_integer(io.in<int64_t>(next)[offset]);
      }
      for (const schema::Instruction& step : program) {
        values[next] = execute(step, values, dtypes, dtypes[next]);
        ++next;
      }
      const Value result = values[next - 1];
      is_float(dtypes.back()) ? io.out().set(position, result.real)
                              : io.out<int64_t>().set(position, result.integer);
    }
  });
}

KernelPtr cast(const Problem& problem) {
  const int64_t count = problem.outputs[0].count();
  return numeric_loops(problem, [=]<class T>(T, const Io& io) {
    for (int64_t i = 0; i < count; ++i) io.out<T>().set(i, io.in<T>(0)[i]);
  });
}

}  // namespace

Algorithms elemwise_algorithms() {
  return {row("Elemwise", elemwise), row("FusedElemwise", elemwise), row("Cast", cast)};
}

}  // namespace graven::dnn::reference
