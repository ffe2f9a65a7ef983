#include "cli/sample_inputs.h"

#include "base/log.h"
#include "cli/input_meaning.h"
#include "cli/values.h"
#include "passes/state_pairs.h"
#include "runtime/planning/timing.h"

namespace graven::cli {

SampleInputs::SampleInputs(const runtime::Model& model, const Arguments& arguments, int64_t open_extent)
    : model_(model), given_(read_tensors(arguments.inputs)) {
  std::map<std::string, Shape> shapes = parse_shapes(arguments.shapes);
  for (auto& [name, value] : given_) {
    value =
        importer::narrowed_for_input(name, model.graph().inputs()[model.input_index(name)].dtype(), value);
    shapes[name] = value.shape();
  }
  bind_given_shapes(shapes);
  fit_to_cache(open_extent);
  for (Var input : model.graph().inputs()) {
    const auto shape = shapes.find(std::string(input.node->name()));
    if (shape == shapes.end()) assume(input.shape(), open_extent);
    descs_.push_back(
        {input.dtype(), shape != shapes.end() ? shape->second : to_shape(extents_(input.shape())).value()});
    model.device().budget().require_within_limit(descs_.back().bytes(), describe(*input.node));
  }
}

void SampleInputs::bind_given_shapes(const std::map<std::string, Shape>& shapes) {
  for (const auto& [name, shape] : shapes) {
    if (shape.size() == 1 && !name.empty() && !given_.contains(name) &&
        std::ranges::count(model_.schedule().symbols(), Dim::symbol(name)) != 0) {
      extents_.bind(Dim::symbol(name), shape[0]);
      continue;
    }
    const Dims& declared = model_.graph().inputs()[model_.input_index(name)].shape();
    for (size_t axis = 0; axis < std::min(shape.size(), declared.size()); ++axis) {
      if (declared[axis].kind() == Dim::Kind::Symbol) extents_.bind(declared[axis], shape[axis]);
    }
  }
}

void SampleInputs::assume(const Dims& shape, int64_t open_extent) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    for (Dim symbol : symbols_in(Dims{extents_(shape[axis])})) assume(symbol, axis == 0 ? 1 : open_extent);
  }
}

void SampleInputs::assume(Dim symbol, Dim value) {
  symbol = extents_(symbol);
  if (symbol.kind() != Dim::Kind::Symbol || !value.is_constant()) return;
  extents_.bind(symbol, value);
  assumed_.emplace_back(symbol, value);
}

// Exporters name a decoder's extents as if they were free. Its mask must cover the past and the new tokens.
void SampleInputs::fit_to_cache(int64_t open_extent) {
  const Vars& inputs = model_.graph().inputs();
  const auto found = std::ranges::find(inputs, Meaning::Mask, meaning_of);
  const Var mask = found != inputs.end() ? *found : Var();
  for (const passes::StatePair& pair : passes::find_caches(model_.shared_graph())) {
    const size_t axis = pair.form.axis;
    for (size_t other = 0; other < pair.type.rank(); ++other) {
      if (other != axis) assume(pair.type.shape[other], pair.like_rows[other]);
    }
    if (!mask || mask.rank() != 2) continue;
    const Dim length = pair.type.shape[axis] + pair.like_rows[axis];
    for (Dim symbol : symbols_in({&length, 1})) assume(symbol, open_extent);
    assume(mask.shape()[1], extents_(length));
    decoder_mask_ = mask;
  }
}

Tensors SampleInputs::values() const {
  Tensors values;
  for (Var input : model_.graph().inputs()) {
    const TensorDesc& desc = descs_[values.size()];
    const auto given = given_.find(std::string(input.node->name()));
    if (given != given_.end()) {
      values.push_back(given->second);
    } else {
      values.push_back(input == decoder_mask_ ? Tensor::filled(desc, 1) : runtime::sample_tensor(desc));
    }
  }
  return values;
}

void SampleInputs::warn_of_assumed_extents() const {
  for (const auto& [symbol, value] : assumed_)
    log::warning(fmt::format("taking '{}' as {}; --shape sets it", symbol, value));
}

Tensors SampleInputs::that_suit(const runtime::Model& model, const Arguments& arguments,
                                FunctionRef<void(const Tensors&)> attempt,
                                std::initializer_list<int64_t> open_extents) {
  const SampleInputs smallest(model, arguments);
  std::exception_ptr failure;
  for (const int64_t open_extent : open_extents) {
    try {
      const SampleInputs samples(model, arguments, open_extent);
      const auto is_huge = [](const TensorDesc& desc) { return desc.count() > (1 << 23); };
      if (open_extent > 1 &&
          (samples.descs() == smallest.descs() || std::ranges::any_of(samples.descs(), is_huge)))
        continue;
      Tensors values = samples.values();
      attempt(values);
      samples.warn_of_assumed_extents();
      return values;
    } catch (const Error&) {
      if (open_extent == 1) failure = std::current_exception();
    }
  }
  smallest.warn_of_assumed_extents();
  std::rethrow_exception(failure);
}

}  // namespace graven::cli
