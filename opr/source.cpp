#include "opr/source.h"

namespace graven::opr {

TensorTypes Input::infer(const Param& param, const Operands& in) {
  return {{param.dtype, in.dims}};
}

TensorTypes Constant::infer(const Param&, const Operands& in) {
  require(static_cast<bool>(in.value), "it has no value");
  return {to_type(in.value.desc())};
}

TensorTypes DimValues::infer(const Param& param, const Operands& in) {
  require(element_count(param.shape) == in.dims.size(), "{} values do not fill the shape {}", in.dims.size(),
          to_dims(param.shape));
  return {{param.dtype, to_dims(param.shape)}};
}

Var input(Graph& graph, std::string name, DType dtype, Dims shape) {
  const Graph::Scope scope(graph, {.names = {std::move(name)}});
  return graph.add<Input>({.dtype = dtype}, {}, std::move(shape)).output();
}

Var constant(Graph& graph, Tensor value) {
  return graph.add<Constant>({}, {}, {}, std::move(value)).output();
}

Var scalar_like(Var like, double value) {
  return constant(like.graph(), Tensor::filled({like.dtype(), {}}, value));
}

Var dim_values(Graph& graph, Dims values, Shape shape, DType dtype) {
  const auto known = to_shape(values);
  if (!known || element_count(shape) != values.size()) {
    return graph.add<DimValues>({.dtype = dtype, .shape = std::move(shape)}, {}, std::move(values)).output();
  }
  return constant(graph, Tensor::build({dtype, std::move(shape)}, [&](void* data) {
                    for (size_t i = 0; i < known->size(); ++i) store_element(data, dtype, i, (*known)[i]);
                  }));
}

}  // namespace graven::opr
