#include "runtime/model.h"

#include <algorithm>

namespace graven::runtime {
namespace {

template <class Ports, class NameOf>
size_t index_by_name(const Ports& ports, NameOf name_of, std::string_view name, std::string_view kind) {
  const auto found = std::ranges::find(ports, name, name_of);
  if (found == ports.end()) {
    const auto quoted = [&](const auto& port) { return fmt::format("'{}'", name_of(port)); };
    fail("the model has no {} named '{}'; it has {}", kind, name,
         ports.empty() ? "none" : join(ports, ", ", quoted));
  }
  return found - ports.begin();
}

}  // namespace

Model::Model(GraphPtr graph, dnn::DevicePtr device)
    : graph_(std::move(graph)), device_(std::move(device)), schedule_(*graph_), weights_(*device_) {}

size_t Model::input_index(std::string_view name) const {
  return index_by_name(graph_->inputs(), [](Var input) { return input.node->name(); }, name, "input");
}

size_t Model::output_index(std::string_view name) const {
  const auto name_of = [](const Output& output) { return std::string_view(output.name); };
  return index_by_name(graph_->outputs(), name_of, name, "output");
}

}  // namespace graven::runtime
