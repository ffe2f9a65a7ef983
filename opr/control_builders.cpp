#include "opr/control_builders.h"

#include "opr/control.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/source.h"

namespace graven::opr {
namespace {

Var as_scalar(Var var, DType dtype, std::string_view what) {
  require(var.dtype() == dtype && may_equal(product(var.shape()), 1), "{} is {}, but must be one {}", what,
          var.type(), dtype);
  if (var.constant()) return constant(var.graph(), var.constant().reshaped({}));
  if (var.node->is<DimValues>()) return dim_values(var.graph(), var.node->dims, {}, dtype);
  return reshape(var, {});
}

// Collects the parts of an If or a While.
class ControlNode {
 public:
  ControlNode(Graph& graph, std::string_view stem, Vars inputs)
      : graph_(graph), stem_(stem), inputs_(std::move(inputs)) {}

  void add_body(Body& body, const Vars& results) {
    bodies_.push_back(body.finish(results));
    inputs_.insert(inputs_.end(), body.captured().begin(), body.captured().end());
    std::ranges::copy(body.outer_symbols(), std::back_inserter(shared_));
  }

  void add_extent(Dim known) { extents_.push_back(known); }
  Dim add_new_extent() { return extents_.emplace_back(symbols_.emplace_back(graph_.new_symbol(stem_))); }

  template <class Op>
  Vars add(typename Op::Param param) {
    param.new_symbols = symbols_.size();
    Dims dims = symbols_;
    for (const Dims& more : {extents_, symbols_in(shared_)})
      dims.insert(dims.end(), more.begin(), more.end());
    return graph_.add({&kOperatorType<Op>, param, inputs_, dims, {}, graph_.origin(), bodies_}).outputs();
  }

 private:
  Graph& graph_;
  std::string_view stem_;
  Vars inputs_;
  std::vector<GraphPtr> bodies_;
  Dims symbols_, extents_, shared_;
};

// Per carried value and axis: whether its extent changes.
using Variation = std::vector<std::vector<bool>>;

Vars carried_parameters(Body& body, const Vars& initial, const Variation& varies) {
  Vars parameters;
  for (size_t index = 0; index < initial.size(); ++index) {
    TensorType type = initial[index].type();
    for (size_t axis = 0; axis < type.rank(); ++axis) {
      if (varies[index][axis]) type.shape[axis] = body.new_parameter_symbol();
    }
    parameters.push_back(body.parameter(type));
  }
  return parameters;
}

// Whether it has found more.
bool note_variation(const Vars& before, const Vars& after, Variation& varies) {
  require(after.size() == before.size(), "the loop carries {} values, but its body gives {}", before.size(),
          after.size());
  const Variation known = varies;
  for (size_t index = 0; index < before.size(); ++index) {
    require(after[index].dtype() == before[index].dtype() && after[index].rank() == before[index].rank(),
            "carried value {} changes from {} to {}", index, before[index].type(), after[index].type());
    for (size_t axis = 0; axis < before[index].rank(); ++axis) {
      if (after[index].shape()[axis] != before[index].shape()[axis]) varies[index][axis] = true;
    }
  }
  return varies != known;
}

bool is_always_true(Var condition) {
  return condition.constant() && condition.constant().to_vector<int64_t>() == Shape{1};
}

// If nothing but a limit that depends on shapes alone ends the loop.
std::optional<Dim> known_iterations(Var limit, Var first_condition, Var next_condition) {
  if (!is_always_true(first_condition) || !is_always_true(next_condition)) return std::nullopt;
  if (limit.node->is<DimValues>()) return max(limit.node->dims[0], 0);
  const int64_t count = limit.constant() ? limit.constant().to_vector<int64_t>()[0] : INT64_MAX;
  return count <= kMaxElements ? std::optional<Dim>(std::max<int64_t>(count, 0)) : std::nullopt;
}

void add_extents_of_rows(ControlNode& node, const Body& body, const Dims& rows,
                         std::optional<Dim> iterations) {
  for (size_t axis = 0; axis < rows.size(); ++axis) {
    if (!body.is_known_outside(rows[axis]) || (axis == 0 && !iterations)) {
      node.add_new_extent();
    } else {
      node.add_extent(axis == 0 ? rows[axis] * *iterations : rows[axis]);
    }
  }
}

}  // namespace

Vars if_then_else(Var condition, BuildBranch if_true, BuildBranch if_false) {
  Body first(condition.graph());
  Body second(condition.graph());
  const Branch taken{first, if_true(first)};
  return join_branches(condition, taken, {second, if_false(second)});
}

Vars join_branches(Var condition, const Branch& if_true, const Branch& if_false) {
  const size_t count = if_true.results.size();
  require(if_false.results.size() == count, "the branches give {} and {} results", count,
          if_false.results.size());
  ControlNode node(condition.graph(), If::name, {as_scalar(condition, DType::Bool, "the condition")});
  node.add_body(if_true.body, if_true.results);
  node.add_body(if_false.body, if_false.results);
  // Extents that are equal in each branch stay equal.
  std::unordered_map<Dim, std::unordered_map<Dim, Dim, DimHash>, DimHash> symbols;
  for (size_t index = 0; index < count; ++index) {
    const TensorType& a = if_true.results[index].type();
    const TensorType& b = if_false.results[index].type();
    require(a.dtype == b.dtype && a.rank() == b.rank(), "result {} is {} in one branch and {} in the other",
            index, a, b);
    for (size_t axis = 0; axis < a.rank(); ++axis) {
      const Dim extent = a.shape[axis];
      if (extent == b.shape[axis] && if_true.body.is_known_outside(extent)) {
        node.add_extent(extent);
      } else if (const auto [known, is_new] = symbols[extent].try_emplace(b.shape[axis]); is_new) {
        known->second = node.add_new_extent();
      } else {
        node.add_extent(known->second);
      }
    }
  }
  return node.add<If>({.results = static_cast<uint32_t>(count)});
}

Vars while_loop(Graph& graph, const LoopBounds& bounds, const Vars& initial, BuildIteration build) {
  const auto condition_in = [](Graph& place, Var given) {
    return given ? as_scalar(given, DType::Bool, "the condition") : filled(place, DType::Bool, 1);
  };
  const Var limit = bounds.limit ? as_scalar(bounds.limit, DType::Int64, "the limit")
                                 : constant(graph, Tensor::of<int64_t>({}, {INT64_MAX}));
  Vars inputs{limit, condition_in(graph, bounds.condition)};
  inputs.insert(inputs.end(), initial.begin(), initial.end());
  Variation varies;
  for (Var value : initial) varies.emplace_back(value.rank(), bounds.shapes_vary);

  while (true) {
    Body body(graph);
    const Var iteration = body.parameter({DType::Int64, {}});
    const Vars carried = carried_parameters(body, initial, varies);
    const Iteration next = build(body, iteration, carried);
    if (note_variation(carried, next.carried, varies)) continue;

    Vars results{condition_in(body.graph(), next.condition)};
    for (const Vars& more : {next.carried, next.rows})
      results.insert(results.end(), more.begin(), more.end());
    ControlNode node(graph, While::name, inputs);
    node.add_body(body, results);
    for (Var value : carried) {
      for (Dim extent : value.shape()) {
        if (body.is_known_outside(extent)) {
          node.add_extent(extent);
        } else {
          node.add_new_extent();
        }
      }
    }
    const std::optional<Dim> iterations = known_iterations(limit, inputs[1], results[0]);
    for (Var rows : next.rows) add_extents_of_rows(node, body, rows.shape(), iterations);
    return node.add<While>({.results = static_cast<uint32_t>(results.size() - 1),
                            .carried = static_cast<uint32_t>(carried.size())});
  }
}

}  // namespace graven::opr
