#include <algorithm>

#include "cli/json.h"
#include "cli/values.h"
#include "opr/gradient.h"
#include "opr/table.h"

namespace graven::cli {

void ops_command(const Arguments& arguments) {
  const std::vector<std::string_view> on_cuda = dnn::cuda_operators();
  Json list = Json::array();
  std::vector<std::vector<std::string>> rows{{"operator", "inputs", "gradient", "devices"}};
  for (const OperatorType* type : opr::OperatorTable::builtin().rows()) {
    const bool has_gradient = opr::builtin_gradients().find(type->name) != nullptr;
    std::vector<std::string> devices{"cpu"};
    const bool needs_kernel = type->role == Role::Pure || type->role == Role::Impure;
    if (needs_kernel ? std::ranges::count(on_cuda, type->name) > 0 : !on_cuda.empty())
      devices.emplace_back("cuda");
    list.push_back({{"name", type->name},
                    {"input_counts", type->input_counts.listed()},
                    {"variadic", type->input_counts.open_ended()},
                    {"gradient", has_gradient},
                    {"devices", devices}});
    rows.push_back(
        {std::string(type->name), to_string(type->input_counts), has_gradient ? "yes" : "no", join(devices)});
  }
  arguments.json ? print_json(list) : print_table(rows);
}

}  // namespace graven::cli
