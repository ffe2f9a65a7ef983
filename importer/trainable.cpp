#include "importer/trainable.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "base/patterns.h"

namespace graven::importer {
namespace {

using Names = std::set<std::string>;

// Float initializers other than scalars, statistics and the operands that steer an operator.
std::vector<std::string> weights_of(const OnnxGraph& graph) {
  static const std::map<std::string, size_t> kFirstSetting{
      {"BatchNormalization", 3}, {"Clip", 1}, {"OneHot", 1}, {"Pad", 1}, {"Resize", 1}, {"Upsample", 1}};
  Names names;
  for (const auto& [name, weight] : graph.initializers) {
    const auto* value = std::get_if<Tensor>(&weight);
    if (value != nullptr && is_float(value->dtype()) && !value->shape().empty()) names.insert(name);
  }
  for (const OnnxNode& node : graph.nodes) {
    if (!kFirstSetting.contains(node.op_type)) continue;
    for (size_t index = kFirstSetting.at(node.op_type); index < node.inputs.size(); ++index)
      names.erase(node.inputs[index]);
  }
  return {names.begin(), names.end()};
}

// Those that one BatchNormalization updates, and nothing else reads.
Names running_statistics(const OnnxGraph& graph) {
  std::map<std::string, int> readers;
  Names names;
  for (const OnnxNode& node : graph.nodes) {
    for (const std::string& input : node.inputs) ++readers[input];
    const bool is_training = node.op_type == "BatchNormalization" && node.outputs.size() == 3;
    if (is_training && node.inputs.size() == 5) names.insert({node.inputs[3], node.inputs[4]});
  }
  std::erase_if(names, [&](const std::string& name) { return readers[name] > 1; });
  return names;
}

// PyTorch's exporter keeps their names. It notes the rewrite on the node, and names a new bias after its
// weight.
Names with_batch_norm_folded_in(const OnnxGraph& graph) {
  Names names;
  for (const OnnxNode& node : graph.nodes) {
    if (node.inputs.size() < 2) continue;
    const bool has_new_bias = node.inputs.size() == 3 && node.inputs[1].ends_with(".weight") &&
                              node.inputs[2] == node.inputs[1] + "_bias";
    if (has_new_bias || node.rewrites.find("FuseBatchNorm") != std::string::npos)
      names.insert(node.inputs.begin() + 1, node.inputs.end());
  }
  return names;
}

// As PyTorch's two exporters name what they have computed from weights, such as a transpose.
bool is_made_up(const std::string& name) {
  return name.starts_with("onnx::") ||
         (name.starts_with("val_") && name.find_first_not_of("0123456789", 4) == std::string::npos);
}

void warn_of(const std::vector<std::string>& names, std::string_view what_happened) {
  if (names.empty()) return;
  log::warning(fmt::format(
      "the exporter has {} ({} of those to be trained, such as '{}'). They can be trained and frozen, but "
      "cannot go "
      "back into the PyTorch module. For that, read the module itself with graven.read, or export it with "
      "optimize=False (with dynamo=False: do_constant_folding=False)",
      what_happened, names.size(), names[0]));
}

}  // namespace

std::map<std::string, std::string> trainable_weights(const OnnxGraph& graph,
                                                     const std::vector<std::string>& patterns) {
  if (patterns.empty()) return {};
  const Names changed = with_batch_norm_folded_in(graph);
  std::map<std::string, std::string> states;
  std::vector<std::string> folded;
  std::vector<std::string> renamed;
  const std::vector<std::string> weights = weights_of(graph);
  const bool takes_all = patterns == std::vector<std::string>{"*"};  // Even if that is none.
  for (const std::string& name : takes_all ? weights : matching(weights, patterns, "weight")) {
    states[name] = changed.contains(name) ? folded.emplace_back(name + ".folded") : name;
    if (!changed.contains(name) && is_made_up(name)) renamed.push_back(name);
  }
  for (const std::string& name : running_statistics(graph)) states[name] = name;
  warn_of(folded, "folded BatchNorm into weights, whose names here end in '.folded'");
  warn_of(renamed, "folded or transposed weights and lost their names");
  return states;
}

}  // namespace graven::importer
