#include <numeric>

#include "dnn/cuda/common/convert.cuh"
#include "dnn/cuda/common/epilogue.cuh"
#include "dnn/cuda/common/operand.cuh"
#include "dnn/cuda/launch.cuh"
#include "dnn/cuda/loops/elemwise.h"

namespace graven::dnn::cuda {
namespace {

template <class T>
__device__ __noinline__ T on_one(ElemwiseMode mode, T a, T b, T c) {
  return math::on_floats(mode, a, b, c);
}

template <class T, int N>
__device__ __forceinline__ Vector<float, N> on_vectors(ElemwiseMode mode,
                                                       const Vector<float, N> (&operands)[3]) {
  using enum ElemwiseMode;
  using Kind = schema::ActivationKind;
  const Vector<float, N>&a = operands[0], &b = operands[1], &c = operands[2];
  const auto inlined = [&](ElemwiseMode known) {
    return generate<N>([&](int i) { return math::on_floats(known, a[i], b[i], c[i]); });
  };
  switch (mode) {
    case Add: return inlined(Add);
    case Subtract: return inlined(Subtract);
    case Multiply: return inlined(Multiply);
    case Divide: return inlined(Divide);
    case Clip: return generate<N>([&](int i) { return clip(a[i], b[i], c[i]); });
    case Relu: return activate<T>({Kind::Relu}, a);
    case Sigmoid: return activate<T>({Kind::Sigmoid}, a);
    case Silu: return activate<T>({Kind::Silu}, a);
    case Gelu: return activate<T>({Kind::Gelu}, a);
    case HardSwish: return activate<T>({Kind::HardSwish}, a);
    default: return generate<N>([&](int i) { return on_one(mode, a[i], b[i], c[i]); });
  }
}

// The latest result stays in registers; only one that is needed later goes to local memory.
template <class T, int N>
void interpret(const Queue& queue, const FloatProgram& program) {
  for_each(queue, program.count / N, [program] __device__(int64_t index) {
    Vector<float, N> latest{}, earlier[FloatProgram::kMaxSteps];
    for (int s = 0; s < program.step_count; ++s) {
      const FloatProgram::Step& step = program.steps[s];
      Vector<float, N> operands[3] = {latest, latest, latest};
      GRAVEN_UNROLL
      for (int i = 0; i < 3; ++i) {
        if (i >= step.arity) break;
        const int source = step.operands[i] - program.input_count;
        if (source < 0) {
          const FloatProgram::Input& input = program.inputs[step.operands[i]];
          operands[i] = load_broadcast<T, N>(input.data, input.at, index * N);
        } else if (source != s - 1) {
          operands[i] = earlier[source];
        }
      }
      latest = on_vectors<T>(step.mode, operands);
      if (step.is_read_later) earlier[s] = latest;
    }
    store<T>(program.y, index * N, latest);
  });
}

// A value of a program on any types. A bool sets both fields, since it can meet either kind.
struct Value {
  double real;
  int64_t integer;

  __device__ static Value of(double real) { return {real, real != 0}; }
  __device__ static Value of(int64_t integer) { return {static_cast<double>(integer), integer}; }
};

__device__ Value execute(const AnyProgram::Step& step, const Value* values) {
  const Value a = values[step.operands[0]], b = values[step.operands[1]], c = values[step.operands[2]];
  if (holds_floats(step.operand_dtype)) return Value::of(on_one(step.mode, a.real, b.real, c.real));
  if (step.operand_dtype == DType::UInt64)
    return Value::of(math::on_uint64(step.mode, a.integer, b.integer, c.integer));
  int64_t result =
      math::on_integers(step.mode, step.operand_dtype == DType::Bool, a.integer, b.integer, c.integer);
  visit_every(step.result_dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) result = static_cast<T>(result);
  });
  return Value::of(result);
}

template <class From, class To>
void convert_vectors(const Queue& queue, const Conversion& conversion) {
  constexpr int N = kLanes<float>;
  for_each(queue, conversion.count / N, [conversion] __device__(int64_t index) {
    store<To>(conversion.y, index * N, load<From, N>(conversion.x, index * N));
  });
}

}  // namespace

void run(const Queue& queue, const FloatProgram& program) {
  int64_t extent = program.count;
  for (int i = 0; i < program.input_count; ++i) extent = std::gcd(extent, run_length(program.inputs[i].at));
  const auto typed = [&]<class T, int N>(T, Lanes<N>) { interpret<T, N>(queue, program); };
  program.inputs[0].dtype == DType::Float16 ? visit_lanes<__half>(extent, typed)
                                            : visit_lanes<float>(extent, typed);
}

void run(const Queue& queue, const AnyProgram& program) {
  for_each(queue, program.count, [program] __device__(int64_t position) {
    Value values[kMaxProgramValues];
    int next = 0;
    for (; next < program.input_count; ++next) {
      const auto& [data, dtype, at] = program.inputs[next];
      values[next] = holds_floats(dtype) ? Value::of(load_any<double>(data, dtype, at(position)))
                                         : Value::of(load_any<int64_t>(data, dtype, at(position)));
    }
    for (int s = 0; s < program.step_count; ++s) values[next++] = execute(program.steps[s], values);
    const DType dtype = program.steps[program.step_count - 1].result_dtype;
    holds_floats(dtype) ? store_any(program.y, dtype, position, values[next - 1].real)
                        : store_any(program.y, dtype, position, values[next - 1].integer);
  });
}

void run(const Queue& queue, const Conversion& c) {
  if (c.count % kLanes<float> == 0) {
    if (c.from == DType::Float32 && c.to == DType::Float16) return convert_vectors<float, __half>(queue, c);
    if (c.from == DType::Float16 && c.to == DType::Float32) return convert_vectors<__half, float>(queue, c);
  }
  for_each(queue, c.count, [c] __device__(int64_t i) {
    // An int64 would give a large uint64 a sign.
    const bool is_real = holds_floats(c.from) || (c.from == DType::UInt64 && holds_floats(c.to));
    is_real ? store_any(c.y, c.to, i, load_any<double>(c.x, c.from, i))
            : store_any(c.y, c.to, i, load_any<int64_t>(c.x, c.from, i));
  });
}

}  // namespace graven::dnn::cuda
