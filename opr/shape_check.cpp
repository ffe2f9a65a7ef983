#include "opr/shape_check.h"

#include "opr/table.h"

namespace graven::opr {
namespace {

TensorTypes empty_result() {
  return {{DType::Bool, {0}}};
}

Operands checked_operands(const CheckShapes::Param& param, const Operands& in) {
  require(param.ranks.size() == param.dtypes.size() && param.constants.size() == param.dtypes.size(),
          "its lists differ in length");
  Operands operands;
  auto next = in.dims.begin();
  for (size_t index = 0; index < param.dtypes.size(); ++index) {
    const int64_t rank = param.ranks[index];
    const int64_t constant = param.constants[index];
    require(rank >= 0 && rank <= in.dims.end() - next, "it has too few dims for input {}", index);
    require(constant < std::ssize(in.constants), "it has no input {}", constant);
    const TensorType type{param.dtypes[index], Dims(next, next + rank)};
    next += rank;
    require_valid(type);
    require(constant < 0 || in[constant] == type, "its input {} must be {}", constant, type);
    operands.types.push_back(type);
    operands.constants.push_back(constant < 0 ? Tensor() : in.constants[constant]);
  }
  operands.dims.assign(next, in.dims.end());
  return operands;
}

// Shape rules read no other values.
bool is_list_of_extents(const Tensor& value) {
  return value && is_integer(value.dtype()) && value.count() <= kMaxRank;
}

}  // namespace

TensorTypes CheckShapes::infer(const Param& param, const Operands& in) {
  const OperatorType* type = OperatorTable::builtin().find(param.op);
  require(type != nullptr && type->role != Role::Check, "it cannot check the operator '{}'", param.op);
  const Operands operands = checked_operands(param, in);
  require(type->input_counts.contains(operands.size()), "{} does not take {} inputs", param.op,
          operands.size());
  with_context([&] { return param.op; },
               [&] {
                 for (const TensorType& result : type->infer(type->load_param(param.param), operands))
                   require_valid(result);
               });
  return empty_result();
}

TensorTypes CheckExact::infer(const Param&, const Operands& in) {
  require(in.dims.size() == 2, "it needs two dims");
  require(
      may_equal(in.dims[0], in.dims[1]),
      "the model's float arithmetic rounds the extent {} to {}; compile with --shape for an input this large",
      in.dims[1], in.dims[0]);
  return empty_result();
}

TensorTypes Require::infer(const Param& param, const Operands& in) {
  require(in.dims.size() == 1, "it needs one dim");
  require(in.dims[0] != 0, "{}", param.message);
  return empty_result();
}

Var check_shapes(const Node& node) {
  CheckShapes::Param param{.op = std::string(node.type->name), .param = std::string(node.param.bytes())};
  Vars constants;
  Dims dims;
  for (Var input : node.inputs) {
    const bool is_kept = is_list_of_extents(input.constant());
    param.dtypes.push_back(input.dtype());
    param.ranks.push_back(std::ssize(input.shape()));
    param.constants.push_back(is_kept ? std::ssize(constants) : -1);
    if (is_kept) constants.push_back(input);
    dims.insert(dims.end(), input.shape().begin(), input.shape().end());
  }
  dims.insert(dims.end(), node.dims.begin(), node.dims.end());
  const Graph::Scope scope(*node.graph, node.origin);
  return node.graph->add<CheckShapes>(std::move(param), std::move(constants), std::move(dims)).output();
}

void require_equal(Graph& graph, Dim a, Dim b, std::string message) {
  if (a != b) graph.add<Require>({.message = std::move(message)}, {}, {1 - min(max(a - b, b - a), 1)});
}

}  // namespace graven::opr
