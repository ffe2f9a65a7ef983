#include "importer/branches.h"

#include <algorithm>

#include "importer/kept_checks.h"
#include "opr/control_builders.h"
#include "opr/source.h"

namespace graven::importer {
namespace {

// A result that is the same constant or extent in both branches stays known outside them.
Var known_in_both(Branch& first, Var a, Branch& second, Var b, Graph& outer) {
  a = first.target.simplified(a);
  b = second.target.simplified(b);
  if (a.type() != b.type()) return {};
  if (a.constant())
    return b.constant() && a.constant() == b.constant() ? opr::constant(outer, a.constant()) : Var();
  const auto is_known_outside = [&](Dim value) { return first.body.is_known_outside(value); };
  const bool are_same_extents = a.node->is<opr::DimValues>() && b.node->is<opr::DimValues>() &&
                                a.node->dims == b.node->dims &&
                                std::ranges::all_of(a.node->dims, is_known_outside);
  return are_same_extents ? outer.shallow_copy(*a.node, {}).output() : Var();
}

Values in_common_forms(const Branch& own, const Branch& other) {
  const auto is_known_outside = [&](Dim extent) { return other.body.is_known_outside(extent); };
  Values values;
  for (const Value& value : own.results) {
    const Value& counterpart = other.results[values.size()];
    values.push_back(
        in_form(common_form(value, counterpart), value, {counterpart, is_known_outside}, own.body.graph()));
  }
  return values;
}

}  // namespace

std::optional<size_t> result_of_two_ranks(const Branch& if_true, const Branch& if_false) {
  require(if_true.results.size() == if_false.results.size(), "its branches give {} and {} results",
          if_true.results.size(), if_false.results.size());
  for (size_t index = 0; index < if_true.results.size(); ++index) {
    const Value& a = if_true.results[index];
    const Value& b = if_false.results[index];
    const bool are_tensors = a.form.kind == Form::Kind::Tensor && b.form.kind == Form::Kind::Tensor;
    if (are_tensors && a.parts[0].rank() != b.parts[0].rank()) return index;
  }
  return std::nullopt;
}

Values join_results(Var condition, Branch& if_true, Branch& if_false) {
  const Values forms = in_common_forms(if_true, if_false);
  const Vars true_parts = parts_of(forms);
  const Vars false_parts = parts_of(in_common_forms(if_false, if_true));
  opr::Branch first{if_true.body};
  opr::Branch second{if_false.body};
  Vars parts;
  for (size_t index = 0; index < true_parts.size(); ++index) {
    parts.push_back(
        known_in_both(if_true, true_parts[index], if_false, false_parts[index], condition.graph()));
    if (parts.back()) continue;
    first.results.push_back(true_parts[index]);
    second.results.push_back(false_parts[index]);
  }
  if (!first.results.empty()) {
    keep_checks(if_true.body.graph(), if_true.target.read(), first.results);
    keep_checks(if_false.body.graph(), if_false.target.read(), second.results);
    for (Var result : opr::join_branches(condition, first, second)) *std::ranges::find(parts, Var()) = result;
  }
  return with_parts(forms, parts);
}

}  // namespace graven::importer
