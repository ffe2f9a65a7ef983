#include "importer/loop.h"

#include <algorithm>

#include "importer/kept_checks.h"
#include "importer/sequence.h"
#include "opr/control_builders.h"
#include "opr/layout.h"
#include "opr/source.h"

namespace graven::importer {
namespace {

constexpr int64_t kMostUnrolled = 256;

// Builds the While. How each value is carried is a guess at first, and is widened until the body keeps to it.
// A sequence is only collected, in a buffer that grows, unless the body does more than append to it.
// A tensor that the body hands on as it is, as tf2onnx does with weights, is read from outside instead.
class RolledLoop {
 public:
  RolledLoop(const Loop& loop, Scope& scope, Gaps& gaps) : loop_(loop), scope_(scope), gaps_(gaps) {
    for (const Value& value : loop.initial) {
      const bool may_be_collected = value.is_sequence() && !value.form.is_optional;
      slots_.push_back({value, may_be_collected ? ++scope.import().collected_lists : 0});
    }
  }

  std::optional<Values> convert(bool shapes_vary) {
    const auto build = [&](opr::Body& body, Var number, const Vars& parts) {
      return iterate(body, number, parts);
    };
    while (true) {
      try {
        return results_from(opr::while_loop(scope_.target().graph(),
                                            {loop_.limit, loop_.condition, shapes_vary},
                                            parts_of(carried_values()), build));
      } catch (const Widened&) {
        continue;
      } catch (const HiddenItemsRead& read) {
        const auto slot = std::ranges::find(slots_, read.loop, &Slot::hidden_by);
        if (slot == slots_.end()) throw;
        slot->hidden_by = 0;
      } catch (const Failed&) {
        return std::nullopt;
      }
    }
  }

 private:
  struct Widened {};
  struct Failed {};

  struct Slot {
    Value initial;
    size_t hidden_by;  // 0 unless it is collected.
    bool has_rows = false;
    bool is_invariant = false;

    bool is_carried() const { return hidden_by == 0 && !is_invariant; }
  };

  Values carried_values() const {
    Values values;
    for (const Slot& slot : slots_) values.push_back(slot.is_carried() ? slot.initial : Value());
    return values;
  }

  opr::Iteration iterate(opr::Body& body, Var number, const Vars& parts) {
    Values carried = with_parts(carried_values(), parts);
    Target target(body, scope_.target());
    for (size_t index = 0; index < slots_.size(); ++index) {
      if (slots_[index].is_invariant) carried[index] = target.capture(slots_[index].initial.tensor());
      if (slots_[index].hidden_by != 0)
        carried[index] = {{.kind = Form::Kind::List, .hidden_by = slots_[index].hidden_by}, {}};
    }
    const std::optional<Iteration> next = loop_.convert(target, gaps_, number, carried, "");
    if (!next) throw Failed();
    if (find_invariants(carried, next->carried)) throw Widened();

    opr::Iteration result{.condition = next->condition ? target.simplified(next->condition) : Var()};
    for (size_t index = 0; index < slots_.size(); ++index) {
      if (slots_[index].hidden_by != 0) {
        collect(slots_[index], next->carried[index], body, result.rows);
      } else if (slots_[index].is_carried()) {
        carry(slots_[index], carried[index], next->carried[index], body, result.carried);
      }
    }
    for (Var value : next->scanned) result.rows.push_back(opr::unsqueeze(value, {0}));
    Vars used = result.carried;
    used.insert(used.end(), result.rows.begin(), result.rows.end());
    if (result.condition) used.push_back(result.condition);
    keep_checks(body.graph(), target.read(), used);
    return result;
  }

  // Whether there are new ones. One value stays, so that the loop has a result.
  bool find_invariants(const Values& before, const Values& after) {
    const auto count_carried = [&] { return std::ranges::count_if(slots_, &Slot::is_carried); };
    const int64_t were_carried = count_carried();
    for (size_t index = 0; index < slots_.size(); ++index) {
      const Form plain{Form::Kind::Tensor};
      if (before[index].form == plain && after[index].form == plain &&
          before[index].parts == after[index].parts && count_carried() > 1)
        slots_[index].is_invariant = true;
    }
    return count_carried() < were_carried;
  }

  static void collect(Slot& slot, const Value& appended, const opr::Body& body, Vars& rows) {
    if (appended.form.hidden_by != slot.hidden_by || appended.form.is_optional)
      throw HiddenItemsRead{slot.hidden_by};
    slot.has_rows = !appended.parts.empty();
    if (!slot.has_rows) return;
    const Stack stack = stack_of(appended);
    const bool is_uniform = std::ranges::count(stack.is_ragged, true) == 0 &&
                            std::all_of(stack.items.shape().begin() + 1, stack.items.shape().end(),
                                        [&](Dim extent) { return body.is_known_outside(extent); });
    if (!is_uniform) throw HiddenItemsRead{slot.hidden_by};
    rows.push_back(stack.items);
  }

  void carry(Slot& slot, const Value& before, const Value& after, const opr::Body& body, Vars& parts) const {
    const Form form = common_form(before, after);
    if (form != before.form) {
      const auto is_known_outside = [&](Dim extent) { return body.is_known_outside(extent); };
      slot.initial = in_form(form, slot.initial, {after, is_known_outside}, scope_.target().graph());
      throw Widened();
    }
    const Value next = in_form(form, after, {before, [](Dim) { return true; }}, body.graph());
    parts.insert(parts.end(), next.parts.begin(), next.parts.end());
  }

  Values results_from(const Vars& outputs) const {
    Values results = with_parts(carried_values(), outputs);
    auto rows = outputs.begin() + std::ssize(parts_of(results));
    for (size_t index = 0; index < slots_.size(); ++index) {
      const Slot& slot = slots_[index];
      if (slot.is_carried()) continue;
      results[index] = slot.has_rows ? joined(slot.initial, value_of(uniform_stack(*rows++))) : slot.initial;
    }
    results.insert(results.end(), rows, outputs.end());
    return results;
  }

  const Loop& loop_;
  Scope& scope_;
  Gaps& gaps_;
  std::vector<Slot> slots_;
};

// Nothing unless the loop is known to run a few times.
std::optional<Values> unrolled(const Loop& loop, Scope& scope, Gaps& gaps) {
  Target& target = scope.target();
  const int64_t limit = loop.limit ? target.known_integer(loop.limit).value_or(0) : 0;
  if (limit > kMostUnrolled) return std::nullopt;
  std::optional<Iteration> last = Iteration{loop.condition, loop.initial};
  std::vector<Vars> rows;
  int64_t number = 0;
  for (; number < limit; ++number) {
    const std::optional<int64_t> goes_on = last->condition ? target.known_integer(last->condition) : 1;
    if (!goes_on) return std::nullopt;
    if (*goes_on == 0) break;
    last = loop.convert(target, gaps, opr::dim_values(target.graph(), {number}, {}), last->carried,
                        fmt::format("{}/", number));
    if (!last) return std::nullopt;
    rows.resize(last->scanned.size());
    for (size_t index = 0; index < rows.size(); ++index)
      rows[index].push_back(opr::unsqueeze(last->scanned[index], {0}));
  }
  if (number == 0) return std::nullopt;
  Values results = last->carried;
  for (const Vars& scanned : rows) results.emplace_back(opr::concat(scanned, 0));
  return results;
}

}  // namespace

std::optional<Values> convert_loop(const Loop& loop, Scope& scope) {
  enum class Way : uint8_t { Rolled, RolledForAnyShape, Unrolled };
  std::vector ways{Way::Rolled, Way::RolledForAnyShape};
  ways.insert(loop.reads_list ? ways.begin() : ways.end(), Way::Unrolled);
  const std::string place = fmt::format("node '{}'", scope.target().graph().origin().names.front());
  Gaps reported;
  for (Way way : ways) {
    const size_t read_before = scope.target().read().size();
    Gaps gaps;
    std::optional<Values> results;
    gaps.attempt("in a loop: ", place, [&] {
      results = way == Way::Unrolled ? unrolled(loop, scope, gaps)
                                     : RolledLoop(loop, scope, gaps).convert(way == Way::RolledForAnyShape);
    });
    if (results && gaps.empty()) return results;
    scope.target().read().resize(read_before);
    if (way == Way::Rolled) reported = std::move(gaps);
  }
  scope.gaps().merge(reported);
  return std::nullopt;
}

}  // namespace graven::importer
