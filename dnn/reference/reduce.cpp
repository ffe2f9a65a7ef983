#include "schema/reduce.h"

#include "dnn/math/elemwise.h"
#include "dnn/reference/loops.h"

namespace graven::dnn::reference {
namespace {

using schema::ReduceMode;

template <class T>
T identity_of(ReduceMode mode, DType dtype) {
  if (mode != ReduceMode::Max && mode != ReduceMode::Min) return mode == ReduceMode::Product ? 1 : 0;
  if constexpr (std::is_floating_point_v<T>) {
    return mode == ReduceMode::Max ? -INFINITY : INFINITY;
  } else {
    return visit(dtype, [&]<class Stored>(Stored) {
      using Limits = std::numeric_limits<Stored>;
      return convert<T>(mode == ReduceMode::Max ? Limits::lowest() : Limits::max());
    });
  }
}

template <class T>
T combine(ReduceMode mode, T total, T value) {
  switch (mode) {
    case ReduceMode::Max: return math::maximum(total, value);
    case ReduceMode::Min: return math::minimum(total, value);
    case ReduceMode::Product: return multiply_add<T>(total, value, 0);
    default: return multiply_add<T>(1, value, total);
  }
}

KernelPtr reduce(const Problem& problem) {
  const auto& param = problem.param.as<schema::ReduceParam>();
  const ReduceGeometry g = reduce_geometry(problem.inputs[0].shape, param.axes);
  return numeric_loops(problem, [g, mode = param.mode]<class T>(T, const Io& io) {
    const Reader x = io.in<T>(0);
    const int64_t count = g.reduced.count();
    for (int64_t position = 0; position < g.kept.count(); ++position) {
      T total = identity_of<T>(mode, x.dtype);
      for (int64_t i = 0; i < count; ++i) total = combine(mode, total, x[g.kept(position) + g.reduced(i)]);
      if (mode == ReduceMode::Mean && (count > 0 || std::is_floating_point_v<T>))
        total /= static_cast<T>(count);
      io.out<T>().set(position, total);
    }
  });
}

}  // namespace

Algorithms reduce_algorithms() {
  return {row("Reduce", reduce)};
}

}  // namespace graven::dnn::reference
