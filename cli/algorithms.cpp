#include <set>
#include "cli/json.h"
#include "cli/values.h"

namespace graven::cli {

void algorithms_command(const Arguments& arguments) {
  const dnn::DevicePtr device = dnn::open_device(device_options(arguments));
  std::map<std::pair<std::string, std::string>, std::set<std::string>> operators;  // By kind and name.
  for (const dnn::Algorithm& algorithm : device->algorithms())
    operators[{"algorithm", std::string(algorithm.name)}].emplace(algorithm.op);
  for (const dnn::FusionRule& rule : device->kernels().fusion_rules)
    operators[{"fusion rule", std::string(rule.name)}].emplace(rule.op);

  Json list = Json::array();
  std::vector<std::vector<std::string>> rows{
      {"name", "kind", "operators (of a rule, those that it starts at)"}};
  for (const auto& [key, names] : operators) {
    list.push_back({{"name", key.second}, {"kind", key.first}, {"operators", names}});
    rows.push_back({key.second, key.first, join(names)});
  }
  arguments.json ? print_json(list) : print_table(rows);
}

}  // namespace graven::cli
