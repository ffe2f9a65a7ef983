#include "importer/divergence.h"

#include <algorithm>

#include "base/log.h"
#include "importer/branches.h"
#include "importer/node_order.h"
#include "opr/elemwise.h"

namespace graven::importer {
namespace {

// The affected nodes, converted as if the condition were known.
struct Side {
  enum class State : uint8_t { Converted, Failed, Unsettled };

  Side(Scope& scope, const Divergence& divergence, bool holds, const Scope::Nodes& nodes,
       const std::vector<OnnxOutput>& outputs)
      : branch(scope.target()) {
    const OnnxGraph no_weights;
    Scope inner = scope.inside(no_weights, branch.target, gaps);
    inner.assume(divergence.key, holds);
    const auto close = [](Import* import) { --import->open_divergences; };
    const std::unique_ptr<Import, decltype(close)> on_leaving(&scope.import());
    ++scope.import().open_divergences;
    try {
      std::optional<Values> results = inner.convert(nodes, outputs);
      state = results && gaps.empty() ? State::Converted : State::Failed;
      if (results) branch.results = *std::move(results);
    } catch (const Divergence&) {
      state = gaps.empty() ? State::Unsettled : State::Failed;
    }
  }

  Branch branch;
  Gaps gaps;
  State state;
};

class Settlement {
 public:
  Settlement(const Divergence& divergence, Scope& scope, Scope::Nodes& nodes, size_t first,
             const std::vector<OnnxOutput>& outputs)
      : divergence_(divergence), scope_(scope), nodes_(nodes), next_(first + 1), outputs_(outputs) {
    for (size_t position = next_; position < nodes.size(); ++position) {
      for (std::string_view name : names_read_by(*nodes[position])) last_readers_[name] = position;
    }
    affect(*nodes[first]);
  }

  size_t run() {
    while (!try_to_settle()) {
      if (next_ == nodes_.size()) throw Divergence(divergence_);
      take_more_nodes();
    }
    return next_;
  }

 private:
  void affect(const OnnxNode& node) {
    affected_.push_back(&node);
    for (const std::string& name : node.outputs) {
      if (!name.empty()) names_.insert(name);
    }
  }

  // Half as many again, so that all attempts together cost a few times the last. Others are converted as
  // usual.
  void take_more_nodes() {
    const size_t wanted = affected_.size() + affected_.size() / 2 + 1;
    for (; next_ < nodes_.size() && affected_.size() < wanted; ++next_) {
      const OnnxNode& node = *nodes_[next_];
      const bool depends = std::ranges::any_of(names_read_by(node),
                                               [&](std::string_view name) { return names_.contains(name); });
      if (depends || scope_.add(node).has_value()) affect(node);
    }
  }

  std::vector<OnnxOutput> still_needed() const {
    std::vector<OnnxOutput> needed;
    for (std::string_view name : names_) {
      const auto output = std::ranges::find(outputs_, name, &OnnxOutput::name);
      const auto reader = last_readers_.find(name);
      if (output != outputs_.end()) {
        needed.push_back(*output);
      } else if (reader != last_readers_.end() && reader->second >= next_) {
        needed.push_back({std::string(name)});
      }
    }
    return needed;
  }

  bool try_to_settle() {
    const std::vector<OnnxOutput> needed = still_needed();
    Side if_true(scope_, divergence_, true, affected_, needed);
    Side if_false(scope_, divergence_, false, affected_, needed);
    // If both fail, converting either again reports why.
    if (if_false.state == Side::State::Failed) return take_for_granted(true, if_false.gaps.report());
    if (if_true.state == Side::State::Failed) return take_for_granted(false, if_true.gaps.report());
    if (if_true.state == Side::State::Unsettled || if_false.state == Side::State::Unsettled) return false;

    for (size_t index = 0; index < needed.size(); ++index) {
      const auto has_declared_rank = [&](const Side& side) {
        const Value& value = side.branch.results[index];
        return value.form.kind == Form::Kind::Tensor && value.parts[0].rank() == needed[index].rank;
      };
      if (has_declared_rank(if_true) == has_declared_rank(if_false)) continue;
      return take_for_granted(
          has_declared_rank(if_true),
          fmt::format("'{}' is declared with rank {}", needed[index].name, needed[index].rank.value_or(0)));
    }
    if (result_of_two_ranks(if_true.branch, if_false.branch)) return false;
    attempt([&] {
      const Values results = join_results(divergence_.condition, if_true.branch, if_false.branch);
      for (size_t index = 0; index < needed.size(); ++index)
        scope_.define(needed[index].name, results[index]);
    });
    for (const OnnxOutput& output : needed) scope_.define_as_failed(output.name);
    return true;
  }

  // The affected nodes go back in line.
  bool take_for_granted(bool holds, const std::string& why_not_otherwise) {
    attempt([&] {
      const Var condition = divergence_.condition;
      scope_.target().require_at_run_time(
          holds ? condition : opr::elemwise(ElemwiseMode::Not, {condition}),
          fmt::format("these inputs ask for its {} branch, which the rest of the model does not suit: {}",
                      holds ? "else" : "then", why_not_otherwise));
    });
    if (scope_.import().open_divergences == 0 && std::holds_alternative<Dim>(divergence_.key)) {
      log::warning(fmt::format(
          "If '{}' is compiled for its {} branch alone, since the other gives another rank; for "
          "inputs that take the other, {}",
          divergence_.name, holds ? "then" : "else", scope_.target().why_unknown(divergence_.condition)));
    }
    scope_.assume(divergence_.key, holds);
    next_ -= affected_.size();
    std::ranges::copy(affected_, nodes_.begin() + static_cast<int64_t>(next_));
    return true;
  }

  void attempt(FunctionRef<void()> action) {
    const Graph::Scope origin(scope_.target().graph(), {.names = {divergence_.name}});
    scope_.gaps().attempt("If: ", fmt::format("node '{}'", divergence_.name), action);
  }

  const Divergence& divergence_;
  Scope& scope_;
  Scope::Nodes& nodes_;
  size_t next_;  // The first node that has not been looked at.
  const std::vector<OnnxOutput>& outputs_;
  std::unordered_map<std::string_view, size_t> last_readers_;
  Scope::Nodes affected_;
  std::set<std::string_view> names_;  // Of their outputs.
};

}  // namespace

size_t settle(const Divergence& divergence, Scope& scope, Scope::Nodes& nodes, size_t first,
              const std::vector<OnnxOutput>& outputs) {
  constexpr size_t kMostOverlapping = 4;
  if (scope.import().open_divergences == kMostOverlapping) throw TooManyDivergences{divergence};
  return Settlement(divergence, scope, nodes, first, outputs).run();
}

}  // namespace graven::importer
