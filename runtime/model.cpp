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

Model::Model(const GraphPtr& graph, dnn::DevicePtr device)
    : Model(graph, std::make_shared<const Module>(std::move(device), std::vector{graph})) {}

Model::Model(GraphPtr graph, ModulePtr module, const Dims& shared_symbols)
    : graph_(std::move(graph)),
      module_(std::move(module)),
      schedule_(*graph_, shared_symbols),
      bodies_(schedule_.stages().size()) {
  for (size_t stage = 0; stage < schedule_.stages().size(); ++stage) {
    stage_graphs_.emplace_back(schedule_, stage, device().kernels().fusion_rules);
    const Node& opener = *schedule_.stages()[stage].front();
    for (const GraphPtr& body : opener.bodies)
      bodies_[stage].push_back(std::make_shared<const Model>(body, module_, symbols_shared_by(opener)));
  }
}

size_t Model::input_index(std::string_view name) const {
  return index_by_name(graph_->inputs(), [](Var input) { return input.node->name(); }, name, "input");
}

size_t Model::output_index(std::string_view name) const {
  const auto name_of = [](const Output& output) { return std::string_view(output.name); };
  return index_by_name(graph_->outputs(), name_of, name, "output");
}

}  // namespace graven::runtime
