#include "passes/state_pairs.h"

#include "opr/layout.h"
#include "opr/state.h"
#include "passes/restate.h"

namespace graven::passes {
namespace {

using schema::StateKind;

// What follows the tense: "0.key" for "past_key_values.0.key" and "present.0.key".
std::optional<std::string_view> cache_key(std::string_view name, std::string_view tense) {
  const auto skip = [&](std::string_view prefix) {
    const bool has_it = name.starts_with(prefix);
    if (has_it) name.remove_prefix(prefix.size());
    return has_it;
  };
  if (!skip(tense)) return std::nullopt;
  skip("_key_values");
  return skip(".") || skip("_") || name.empty() ? std::optional(name) : std::nullopt;
}

std::map<std::string, std::string> conventional_pairs(const std::vector<GraphPtr>& graphs) {
  std::map<std::string_view, std::string> presents;
  std::map<std::string, std::string> pairs;
  for (const GraphPtr& graph : graphs) {
    for (const Output& output : graph->outputs()) {
      const auto key = cache_key(output.name, "present");
      if (!key) continue;
      const std::string& known = presents.try_emplace(*key, output.name).first->second;
      require(known == output.name, "both '{}' and '{}' could hold the same cache; name the pairs", known,
              output.name);
    }
  }
  for (const GraphPtr& graph : graphs) {
    for (Var input : graph->inputs()) {
      const auto key = cache_key(input.node->name(), "past");
      if (key && presents.contains(*key)) pairs[std::string(input.node->name())] = presents[*key];
    }
  }
  return pairs;
}

// What the entry points and their branches do to one state.
class Uses {
 public:
  explicit Uses(StatePair& pair) : pair_(pair) {}

  // Either may be empty.
  void add(const Graph& graph, Var past, Var present) {
    if (!present) {
      is_ever_kept_ |= bool{past};
      return;
    }
    const Node* closing = closing_if(graph);
    if (closing == nullptr) return add_branch(graph, past, present);
    std::span<const Var> captured = std::span(closing->inputs).subspan(1);
    for (const GraphPtr& body : closing->bodies) {
      const size_t place = std::ranges::find(captured, past) - captured.begin();
      add(*body, place < body->inputs().size() ? body->inputs()[place] : Var(),
          body->outputs()[present.index].var);
      captured = captured.subspan(body->inputs().size());
    }
    // The state may reach a branch through other nodes.
    is_mixed_ |= std::ranges::any_of(graph.live_nodes(),
                                     [&](const Node* node) { return node != closing && reads(*node, past); });
  }

  void decide() {
    pair_.form.dtype = pair_.type.dtype;
    if (axis_ && !is_rewritten_) {
      pair_.form.kind = StateKind::Cache;
      pair_.form.axis = *axis_;
      pair_.form.dtype = narrow_dtype_.value_or(pair_.form.dtype);
    } else if (is_ever_kept_ && !axis_ && !is_rewritten_ && !is_mixed_) {
      pair_.form.kind = StateKind::Kept;
    }
  }

 private:
  static bool reads(const Node& node, Var var) { return std::ranges::count(node.inputs, var) > 0; }

  void add_branch(const Graph& graph, Var past, Var present) {
    if (present == past || is_placeholder(present)) {
      is_ever_kept_ = true;
      return;
    }
    if (!past) return;
    const std::optional<Appending> appending = as_appending(*present.node);
    if (appending && appending->past == past) return grows(*appending);
    // A model that was converted to float16 may have kept the types of its ports.
    if (const auto narrow =
            is_widened(present) ? as_appending(*present.node->inputs[0].node) : std::nullopt) {
      const auto is_other_reader = [&](const Node* node) {
        return node != narrow->past.node && reads(*node, past);
      };
      const bool is_narrow = narrow->past.node->is<opr::Cast>() && reads(*narrow->past.node, past) &&
                             std::ranges::none_of(graph.live_nodes(), is_other_reader);
      narrow_dtype_ = is_narrow ? std::optional(narrow->past.dtype()) : std::nullopt;
      if (is_narrow) return grows(*narrow);
    }
    is_rewritten_ |=
        std::ranges::any_of(graph.live_nodes(), [&](const Node* node) { return reads(*node, past); });
  }

  void grows(const Appending& appending) {
    const int64_t axis = appending.axis;
    is_rewritten_ |= axis_.value_or(axis) != axis || pair_.type.shape[axis].kind() != Dim::Kind::Symbol;
    axis_ = axis;
    pair_.like_rows = appending.rows.shape();
  }

  StatePair& pair_;
  std::optional<int64_t> axis_;
  bool is_ever_kept_ = false, is_rewritten_ = false, is_mixed_ = false;
  std::optional<DType> narrow_dtype_;  // In which the graph itself appends.
};

Var in_any(const std::vector<GraphPtr>& graphs, Var (*named)(const Graph&, std::string_view),
           std::string_view name) {
  for (const GraphPtr& graph : graphs) {
    if (const Var found = named(*graph, name)) return found;
  }
  return {};
}

StatePair describe_pair(const std::vector<GraphPtr>& graphs, StatePair pair) {
  const Var input = in_any(graphs, input_named, pair.input);
  require(bool{input}, "the model has no input named '{}' to make a state of", pair.input);
  require(bool{in_any(graphs, output_named, pair.output)},
          "the model has no output named '{}' to make a state of", pair.output);
  pair.type = input.type();
  Uses uses(pair);
  for (const GraphPtr& graph : graphs) {
    const Var past = input_named(*graph, pair.input), present = output_named(*graph, pair.output);
    for (Var port : {past, present}) {
      if (!port) continue;
      require(port.dtype() == input.dtype() && std::ranges::equal(port.shape(), input.shape(), may_equal),
              "'{}' and '{}' cannot be one state: they are {} and {}", pair.input, pair.output, input.type(),
              port.type());
    }
    uses.add(*graph, past, present);
  }
  uses.decide();
  return pair;
}

}  // namespace

Var input_named(const Graph& graph, std::string_view name) {
  const auto found = std::ranges::find(graph.inputs(), name, [](Var input) { return input.node->name(); });
  return found != graph.inputs().end() ? *found : Var();
}

Var output_named(const Graph& graph, std::string_view name) {
  const auto found = std::ranges::find(graph.outputs(), name, &Output::name);
  return found != graph.outputs().end() ? found->var : Var();
}

bool is_widened(Var var) {
  return var.node->is<opr::Cast>() && is_narrow_float(var.node->inputs[0].dtype()) &&
         var.dtype() == DType::Float32;
}

std::optional<Appending> as_appending(const Node& node) {
  if (!node.is<opr::CacheAppend>() && !(node.is<opr::Concat>() && node.inputs.size() == 2))
    return std::nullopt;
  const int64_t axis = normalize_axis(node.param.as<schema::AxisParam>().axis, node.output().rank());
  return Appending{node.inputs[0], node.inputs[1], axis};
}

std::vector<StatePair> find_caches(const GraphPtr& graph) {
  std::vector<StatePair> caches;
  for (const auto& [input, output] : conventional_pairs({graph})) {
    const Var past = input_named(*graph, input), present = output_named(*graph, output);
    StatePair pair{input, output, /*is_conventional=*/true, past.type()};
    if (past.rank() != present.rank()) continue;
    Uses uses(pair);
    uses.add(*graph, past, present);
    uses.decide();
    if (pair.form.kind == StateKind::Cache) caches.push_back(std::move(pair));
  }
  return caches;
}

std::vector<StatePair> find_state_pairs(const std::vector<GraphPtr>& entry_points,
                                        const StateOptions& options) {
  std::map<std::string, std::string> names = options.pairs;
  if (options.finds_caches) names.merge(conventional_pairs(entry_points));
  require(!names.empty(),
          "the model has no input named past... with an output named present...; name each pair as a state, "
          "as in --state INPUT=OUTPUT");
  std::vector<StatePair> pairs;
  for (const auto& [input, output] : names) {
    const auto other = std::ranges::find(pairs, output, &StatePair::output);
    if (other != pairs.end())
      fail("'{}' and '{}' both take their next value from '{}'", other->input, input, output);
    pairs.push_back(describe_pair(entry_points, {input, output, !options.pairs.contains(input)}));
  }
  return pairs;
}

}  // namespace graven::passes
