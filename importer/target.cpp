#include "importer/target.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "opr/control.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/shape_check.h"
#include "opr/source.h"

namespace graven::importer {
namespace {

// Some elements of a list, as int64.
Var picked(Var list, const Shape& positions) {
  const Var flat = opr::reshape(opr::cast(list, DType::Int64), {product(list.shape())});
  if (flat.shape()[0] == std::ssize(positions)) return flat;
  return opr::gather(flat, opr::constant(list.graph(), Tensor::of({std::ssize(positions)}, positions)));
}

// What a value is computed from.
struct Sources {
  Vars inputs;
  Dims symbols;
  bool varies_by_itself = false;  // It is random, or comes out of control flow.
};

Sources sources_of(const Vars& vars) {
  Sources sources;
  Dims dims;
  std::unordered_set<const Node*> seen;
  for (Vars pending = vars; !pending.empty();) {
    const Node& node = *pending.back().node;
    pending.pop_back();
    if (node.foldable || !seen.insert(&node).second) continue;
    const Role role = node.type->role;
    if (role == Role::Input) sources.inputs.push_back(node.output());
    if (role != Role::Input) dims.insert(dims.end(), node.dims.begin(), node.dims.end());
    sources.varies_by_itself |= role != Role::Input && role != Role::Pure && role != Role::View;
    pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
  }
  sources.symbols = symbols_in(dims);
  return sources;
}

}  // namespace

Var Target::capture(Var var) {
  if (&var.graph() == &graph_) return var;
  return body_->capture(outer_->simplified(outer_->capture(var)));
}

Var Target::simplified(Var var) {
  std::optional<Dims> values = var.node->foldable ? std::nullopt : symbolic_values(var, evaluator_);
  return values ? opr::dim_values(graph_, *std::move(values), to_shape(var.shape()).value(), var.dtype())
                : var;
}

std::optional<Dims> Target::known_dims(Var var) {
  if (var.node->foldable && is_integer(var.dtype()))
    return to_dims(evaluator_.value_of(var).to_vector<int64_t>());
  return symbolic_extents(var, evaluator_);
}

std::optional<int64_t> Target::known_integer(Var scalar) {
  const std::optional<Dims> known = known_dims(opr::cast(scalar, DType::Int64));
  if (!known || known->size() != 1 || !known->front().is_constant()) return std::nullopt;
  return known->front().value();
}

Elements Target::elements_of(Var list) {
  require(is_integer(list.dtype()) && list.rank() <= 1, "{} cannot give extents", list.type());
  const Dim count = product(list.shape());
  require(count.is_constant(), "the length of {} must be known at compile time; {}", list.type(),
          why_unknown(opr::dim_values(graph_, {count}, {})));
  require(count.value() <= int64_t{kMaxSymbols}, "{} cannot give extents", list.type());
  Elements elements;
  if (list.node->foldable) {
    for (int64_t value : evaluator_.value_of(list).to_vector<int64_t>()) elements.push_back({value});
    return elements;
  }
  elements = partly_symbolic_extents(list, evaluator_);
  for (Element& element : elements) {
    if (!element.value && bound_.contains(element.source)) element.value = bound_[element.source];
  }
  return elements;
}

std::vector<std::optional<Dim>> Target::known_elements(Var list) {
  std::vector<std::optional<Dim>> values;
  for (const Element& element : elements_of(list)) values.push_back(element.value);
  return values;
}

Dims Target::extents(Var list) {
  const Elements elements = elements_of(list);
  Shape unknown;
  for (int64_t position = 0; position < std::ssize(elements); ++position) {
    if (!elements[position].value) unknown.push_back(position);
  }
  const Dims symbols = unknown.empty() ? Dims() : opr::bind_dims(picked(list, unknown));
  for (size_t index = 0; index < unknown.size(); ++index)
    bound_.try_emplace(elements[unknown[index]].source, symbols[index]);
  Dims extents;
  for (const Element& element : elements)
    extents.push_back(element.value ? *element.value : bound_[element.source]);
  return extents;
}

Dims Target::signed_extents(Var list) {
  const std::vector<std::optional<Dim>> known = known_elements(list);
  Dims values;
  Shape unknown;
  for (const std::optional<Dim>& value : known) {
    if (!value) unknown.push_back(std::ssize(values));
    values.push_back(value.value_or(0));
  }
  if (unknown.empty()) return values;
  const Var signed_values = picked(list, unknown);
  const Dims parts = opr::bind_dims(opr::relu(opr::concat({signed_values, -signed_values}, 0)));
  for (size_t index = 0; index < unknown.size(); ++index)
    values[unknown[index]] = parts[index] - parts[unknown.size() + index];
  return values;
}

void Target::require_at_run_time(Var condition, std::string message) {
  const Dim holds = extents(opr::cast(opr::reshape(condition, {1}), DType::Int64))[0];
  if (!provably_less(0, holds)) graph_.add<opr::Require>({.message = std::move(message)}, {}, {holds});
}

std::string Target::why_unknown(Var var) const {
  constexpr const char* kRunTime = "it is decided while the model runs";
  Sources sources = sources_of({var});
  Dims symbols;
  for (const Target* target = this;; target = target->outer_) {
    symbols.insert(symbols.end(), sources.symbols.begin(), sources.symbols.end());
    const auto is_from_data = [&](Dim symbol) {
      return target->body_ != nullptr ? !target->body_->is_known_outside(symbol)
                                      : target->graph_.binder_of(symbol) != nullptr;
    };
    if (sources.varies_by_itself || std::ranges::any_of(symbols, is_from_data)) return kRunTime;
    if (target->body_ == nullptr) break;
    Vars captured;
    for (Var input : sources.inputs) captured.push_back(target->body_->source_of(input));
    if (std::ranges::count(captured, Var()) > 0) return kRunTime;
    sources = sources_of(captured);
  }
  std::set<std::string> flags;
  for (Var input : sources.inputs) {
    if (input.rank() > 1)
      return fmt::format("it depends on the values of the input '{}'", input.node->name());
    flags.insert(fmt::format("--freeze {}=FILE.npy", input.node->name()));
  }
  for (Dim symbol : symbols) flags.insert(fmt::format("--shape {}=N", symbol));
  return fmt::format("compile with {}", join(flags, " "));
}

}  // namespace graven::importer
