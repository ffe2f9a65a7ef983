#include "cli/json.h"
#include "cli/values.h"
#include "serialization/model_file.h"

namespace graven::cli {
namespace {

Json describe_port(std::string_view name, Var var) {
  Json shape = Json::array();
  for (Dim dim : var.shape()) shape.push_back(dim.is_constant() ? Json(dim.value()) : Json(to_string(dim)));
  return {{"name", name}, {"dtype", to_string(var.dtype())}, {"shape", shape}};
}

}  // namespace

void inspect_command(const Arguments& arguments) {
  const serialization::ModelFile file = serialization::load(arguments.model);
  const Graph& graph = *file.graph;
  std::map<std::string, int> counts;
  int64_t weight_bytes = 0;
  for (const Node& node : graph.nodes()) {
    if (node.value) weight_bytes += std::ssize(node.value.bytes());  // Reading them checks their checksums.
    if (runtime::computes(node) || runtime::is_view(node)) ++counts[std::string(node.type->name)];
  }

  Json report = {{"inputs", Json::array()},
                 {"outputs", Json::array()},
                 {"operators", counts},
                 {"weight_bytes", weight_bytes}};
  std::vector<std::vector<std::string>> rows;
  for (Var input : graph.inputs()) {
    report["inputs"].push_back(describe_port(input.node->name(), input));
    rows.push_back({"input", std::string(input.node->name()), to_string(input.type())});
  }
  for (const auto& [name, var] : graph.outputs()) {
    report["outputs"].push_back(describe_port(name, var));
    rows.push_back({"output", name, to_string(var.type())});
  }
  for (const auto& [name, count] : counts) rows.push_back({"operator", name, std::to_string(count)});
  rows.push_back({"weights", fmt::format("{} bytes", weight_bytes)});
  arguments.json ? print_json(report) : print_table(rows);
}

}  // namespace graven::cli
