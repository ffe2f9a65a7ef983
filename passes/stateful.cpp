// A cache is stored with its positions outermost. Appending then moves nothing, and cutting only shortens it.
#include "graph/rewriter.h"
#include "opr/control.h"
#include "opr/elemwise.h"
#include "opr/reduce.h"
#include "opr/shape_check.h"
#include "opr/state.h"
#include "passes/passes.h"
#include "passes/restate.h"
#include "passes/state_pairs.h"
#include "passes/transposes.h"

namespace graven::passes {
namespace {

using schema::StateKind;

Axes to_front(size_t axis, size_t rank) {
  Axes order = all_axes(rank);
  if (axis > 0)
    std::rotate(order.begin(), order.begin() + static_cast<int64_t>(axis),
                order.begin() + static_cast<int64_t>(axis) + 1);
  return order;
}

// Like opr::cast, but it undoes a widening, also through a transpose.
Var merged_cast(Var x, DType dtype) {
  const auto is_widened_dtype = [&](Var var) {
    return is_widened(var) && var.node->inputs[0].dtype() == dtype;
  };
  if (is_widened_dtype(x)) return x.node->inputs[0];
  const auto* transpose = x.node->as<opr::Transpose>();
  if (transpose == nullptr || !is_widened_dtype(x.node->inputs[0])) return opr::cast(x, dtype);
  return merged_transpose(merged_cast(x.node->inputs[0], dtype), transpose->permutation);
}

Var as_stored(Var x, size_t axis, DType dtype) {
  return merged_cast(merged_transpose(x, to_front(axis, x.rank())), dtype);
}

Var as_read(Var stored, size_t axis, DType dtype) {
  return opr::transpose(opr::cast(stored, dtype), inverse_permutation(to_front(axis, stored.rank())));
}

// Whether the next extent is computed from this one, other than by broadcasting.
bool grows(Dim extent, Dim next) {
  const Dims symbols = symbols_in({&next, 1});
  constexpr int64_t kUnusualExtent = 1009;
  Substitution all_equal;
  for (Dim symbol : symbols) all_equal.bind(symbol, kUnusualExtent);
  return std::ranges::count(symbols, extent) > 0 && all_equal(next) != kUnusualExtent;
}

// Turns the ports of one entry point into states.
class StatefulGraph {
 public:
  StatefulGraph(const Graph& source, const std::vector<StatePair>& pairs) : source_(source), pairs_(pairs) {
    for (Var input : source.inputs()) {
      if (std::ranges::count(pairs, input.node->name(), &StatePair::input) > 0) continue;
      std::ranges::copy(input.shape(), std::back_inserter(given_extents_));
      if (!batch_ && input.rank() > 0) batch_ = input.shape()[0];
    }
  }

  GraphPtr build() {
    Vars inputs;
    for (Var input : source_.inputs()) {
      const auto pair = std::ranges::find(pairs_, input.node->name(), &StatePair::input);
      inputs.push_back(pair == pairs_.end() ? target_->shallow_copy(*input.node, {}).output()
                                            : as_read(state_of(*pair), pair->form.axis, input.dtype()));
    }
    for (const Output& output : source_.outputs()) {
      if (const StatePair* pair = pair_giving(output)) state_of(*pair);
    }
    const Vars results = restate(source_, *target_, inputs, [&](Vars outputs, const Capture& capture) {
      for (size_t index = 0; index < outputs.size(); ++index) {
        const StatePair* pair = pair_giving(source_.outputs()[index]);
        if (pair == nullptr) continue;
        outputs[index] = is_placeholder(outputs[index])
                             ? capture(state_of(*pair))
                             : as_stored(outputs[index], pair->form.axis, pair->form.dtype);
      }
      return outputs;
    });
    for (size_t index = 0; const Output& output : source_.outputs()) {
      const Var result = results[index++];
      if (const StatePair* pair = pair_giving(output)) {
        apply<opr::Carry>({}, {result, state_of(*pair)});
      } else {
        target_->add_output(output.name, result);
      }
    }
    require(!target_->outputs().empty(), "no output is left that is not a state");
    return target_;
  }

 private:
  const StatePair* pair_giving(const Output& output) const {
    const auto pair = std::ranges::find(pairs_, output.name, &StatePair::output);
    return pair != pairs_.end() ? &*pair : nullptr;
  }

  Var state_of(const StatePair& pair) {
    Var& state = states_[pair.input];
    if (state) return state;
    const Var input = input_named(source_, pair.input);
    Dims shape = input ? input.shape() : pair.type.shape, start;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      // An entry point that only gives the state takes it in any shape.
      if (!input && !shape[axis].is_constant())
        shape[axis] = Dim::symbol(fmt::format("{}[{}]", pair.input, axis));
      start.push_back(input || shape[axis].is_constant() ? starting_extent(pair, shape, axis) : 0);
    }
    const Axes order = to_front(pair.form.axis, shape.size());
    Dims dims = permuted(shape, order);
    std::ranges::copy(permuted(start, order), std::back_inserter(dims));
    const Graph::Scope scope(*target_, {.names = {pair.input}});
    return state = target_->add<opr::CarriedState>(pair.form, {}, dims).output();
  }

  bool is_given(Dim extent) const {
    return std::ranges::all_of(symbols_in({&extent, 1}),
                               [&](Dim symbol) { return std::ranges::count(given_extents_, symbol) > 0; });
  }

  // Exporters often name each extent of a state apart. The first that nothing explains is taken for the
  // batch.
  Dim starting_extent(const StatePair& pair, const Dims& shape, size_t axis) const {
    const Dim extent = shape[axis];
    if (pair.form.kind == StateKind::Cache && axis == pair.form.axis) return 0;
    if (is_given(extent)) return extent;
    if (pair.form.kind == StateKind::Cache && is_given(pair.like_rows[axis])) return pair.like_rows[axis];
    if (const Var present = output_named(source_, pair.output)) {
      const Dim next = present.shape()[axis];
      if (is_given(next)) return next;
      if (grows(extent, next)) return 0;
    }
    const bool is_first = std::ranges::all_of(std::span(shape).first(axis), &Dim::is_constant);
    const bool is_batch = pair.is_conventional ? axis == 0 : is_first;
    return is_batch && batch_ && is_given(*batch_) ? *batch_ : 0;
  }

  const Graph& source_;
  const std::vector<StatePair>& pairs_;
  std::shared_ptr<Graph> target_ = std::make_shared<Graph>();
  std::map<std::string, Var> states_;
  Dims given_extents_;  // Of the inputs that stay.
  std::optional<Dim> batch_;
};

// The cache that `past` is a reading of, along this axis. A branch sees it as an input that is named after
// it.
Var cache_behind(Var past, size_t axis, const std::vector<StatePair>& pairs) {
  if (axis > 0) {
    const auto* transpose = past.node->as<opr::Transpose>();
    if (transpose == nullptr || transpose->permutation != inverse_permutation(to_front(axis, past.rank())))
      return {};
    past = past.node->inputs[0];
  }
  const Var stored = is_widened(past) ? past.node->inputs[0] : past;
  if (const auto* form = stored.node->as<opr::CarriedState>())
    return form->kind == StateKind::Cache ? stored : Var();
  const bool is_captured = stored.graph().depth() > 0 && stored.node->type->role == Role::Input;
  const auto is_its_name = [&](const StatePair& pair) {
    return pair.form.kind == StateKind::Cache && stored.node->name().starts_with(pair.input + '#');
  };
  return is_captured && std::ranges::any_of(pairs, is_its_name) ? stored : Var();
}

// For each tensor of begins, a symbol with the least of them. The layers of a model share one.
class LeastBegins {
 public:
  Dim of(Var begins) {
    const auto [known, is_new] = known_.try_emplace({begins.node, begins.index});
    if (!is_new) return known->second;
    const Var least = opr::reduce(schema::ReduceMode::Min, begins, {0}, /*keep_dims=*/true);
    return known->second =
               opr::bind_dims(opr::clip(least, 0.0, static_cast<double>(INT32_MAX)), "untouched")[0];
  }

 private:
  std::map<std::pair<const Node*, uint32_t>, Dim> known_;
};

Replacement append_in_place(Rewriter& rewriter, const Node& node, Vars inputs,
                            const std::vector<StatePair>& pairs, LeastBegins& least_begins) {
  if (const auto* transpose = node.as<opr::Transpose>())
    return merged_transpose(inputs[0], transpose->permutation);
  if (node.is<opr::Cast>() && is_narrow_float(node.output().dtype()))
    return merged_cast(inputs[0], node.output().dtype());
  const std::optional<Appending> appending = as_appending(node);
  if (!appending) return {};
  const Var cache = cache_behind(inputs[0], appending->axis, pairs);
  if (!cache) return {};
  const Dim length = node.output().shape()[appending->axis];
  Dims dims{length};
  if (inputs.size() > 2) {
    // The rows of a short sample go over its padding, which nothing else may read.
    if (rewriter.use_count(appending->past) > 1) return {};
    const Dim excess = length - cache.shape()[0] - inputs[1].shape()[appending->axis];
    rewriter.graph().add<opr::Require>({.message = "the attention mask must cover the cache and the new "
                                                   "tokens; reset or cut the context to go back"},
                                       {}, {max(1 - excess * excess, 0)});
    // The runtime keeps what lies from there on, in case the run fails.
    dims.push_back(least_begins.of(inputs[2]));
  }
  inputs[0] = cache;
  inputs[1] = as_stored(inputs[1], appending->axis, cache.dtype());
  return as_read(apply<opr::CacheAppend>({.axis = 0}, inputs, dims), appending->axis, node.output().dtype());
}

}  // namespace

std::vector<GraphPtr> make_stateful(const std::vector<GraphPtr>& entry_points, const StateOptions& options,
                                    DType key_dtype) {
  std::vector<GraphPtr> graphs;
  for (const GraphPtr& graph : entry_points) graphs.push_back(in_all_bodies(*graph, &avoid_copies));
  std::vector<StatePair> pairs = find_state_pairs(graphs, options);
  for (StatePair& pair : pairs) {
    const bool holds_keys = pair.is_conventional && pair.form.kind != StateKind::Recurrent;
    if (holds_keys && pair.form.dtype == DType::Float32) pair.form.dtype = key_dtype;
  }
  for (GraphPtr& graph : graphs) {
    LeastBegins least_begins;
    const auto rule = [&](Rewriter& rewriter, const Node& node, const Vars& inputs) {
      return append_in_place(rewriter, node, inputs, pairs, least_begins);
    };
    graph = rewrite_with_bodies(*StatefulGraph(*graph, pairs).build(), rule);
  }
  return graphs;
}

}  // namespace graven::passes
