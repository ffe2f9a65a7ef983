#include "opr/state.h"

#include "opr/checks.h"

namespace graven::opr {

TensorTypes State::infer(const Param&, const Operands& in) {
  require(static_cast<bool>(in.value), "it has no value");
  return {to_type(in.value.desc())};
}

TensorTypes Update::infer(const Param&, const Operands& in) {
  require_same_dtype(in);
  require_shape(in[0], in[1].shape, "the new value");
  return {in[1]};
}

TensorTypes CarriedState::infer(const Param& param, const Operands& in) {
  const size_t rank = in.dims.size() / 2;
  require(in.dims.size() == 2 * rank, "it needs two shapes of one rank");
  const bool is_cache = param.kind == schema::StateKind::Cache;
  require(is_cache ? param.axis < rank : param.axis == 0, "it cannot grow along axis {}", param.axis);
  const TensorType type{param.dtype, {in.dims.begin(), in.dims.begin() + static_cast<int64_t>(rank)}};
  require(!in.value || (in.value.dtype() == type.dtype && in.value.desc().rank() == rank),
          "its value is not like {}", type);
  return {type};
}

TensorTypes Carry::infer(const Param&, const Operands& in) {
  require_same_dtype(in);
  require_rank(in[0], in[1].rank(), in[1].rank(), "the new value");
  return {in[0]};
}

TensorTypes CacheAppend::infer(const Param& param, const Operands& in) {
  require(in[0].dtype == in[1].dtype, "the past is {}, but the rows are {}", in[0].dtype, in[1].dtype);
  require(in.dims.size() == 1 || (in.dims.size() == 2 && in.size() == 4),
          "it needs one dim, or two beside begins and ends");
  require_rank(in[1], in[0].rank(), in[0].rank(), "the rows");
  const size_t axis = normalize_axis(param.axis, in[0].rank());
  Dims shape = in[1].shape;
  shape[axis] = in[0].shape[axis];
  require_shape(in[0], shape, "the past");
  shape[axis] = in.dims[0];
  if (in.size() == 2) {
    const Dim sum = in[0].shape[axis] + in[1].shape[axis];
    require(may_equal(shape[axis], sum), "the past and the rows make {} positions, not {}", sum, shape[axis]);
    return {{in[0].dtype, shape}};
  }
  require_rank(in[0], 2, kMaxRank, "the past");
  for (const TensorType& bounds : std::span(in.types).subspan(2)) {
    require(bounds.dtype == DType::Int64, "begins and ends must be int64, not {}", bounds.dtype);
    require_shape(bounds, {shape[axis == 0 ? 1 : 0]}, "begins or ends");
  }
  return {{in[0].dtype, shape}};
}

Var state(Graph& graph, std::string name, Tensor initial) {
  const Graph::Scope scope(graph, {.names = {std::move(name)}});
  return graph.add<State>({}, {}, {}, std::move(initial)).output();
}

Var update(Var state, Var value) {
  return apply<Update>({}, {value, state});
}

}  // namespace graven::opr
