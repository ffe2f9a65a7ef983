#include "cli/drawing.h"
#include "cli/summary.h"
#include "cli/values.h"

namespace graven::cli {
namespace {

// --json has all of it.
std::string shortened(const std::string& text) {
  constexpr size_t kLongest = 100;
  return text.size() <= kLongest ? text : fmt::format("({} bytes)", text.size());
}

void print_summary(const Json& summary) {
  std::vector<std::vector<std::string>> rows;
  if (summary["entry_points"].size() > 1) {
    for (const Json& name : summary["entry_points"])
      rows.push_back({"entry point", name, rows.empty() ? "described below" : ""});
  }
  for (const auto& [key, value] : summary["metadata"].items())
    rows.push_back({"metadata", key, shortened(value)});
  for (const char* kind : {"input", "output"}) {
    for (const Json& port : summary[kind + std::string("s")])
      rows.push_back({kind, port["name"], type_of(port)});
  }
  if (const Json& states = summary["states"]; !states.empty())
    rows.push_back(
        {"state", states[0], states.size() > 1 ? fmt::format("and {} more", states.size() - 1) : ""});
  for (const auto& [name, count] : summary["operators"].items())
    rows.push_back({"operator", name, count.dump()});
  rows.push_back({"weights", fmt::format("{} bytes", summary["weight_bytes"].dump())});
  if (summary["packed_weight_bytes"] != 0)
    rows.push_back({"packed weights", fmt::format("{} bytes", summary["packed_weight_bytes"].dump())});
  if (!summary["arena_bytes"].is_null()) {
    std::vector<std::string> conditions;
    for (const auto& [symbol, value] : summary["extents"].items())
      conditions.push_back(fmt::format("{}={}", symbol, value.dump()));
    if (summary["sizes_depend_on_data"])
      conditions.emplace_back("up to the first size or branch that depends on data");
    rows.push_back({"arena", fmt::format("{} bytes", summary["arena_bytes"].dump()), join(conditions)});
    rows.push_back({"FLOPs", fmt::format("{:.0f}", summary["flops"].get<double>()), join(conditions)});
  }
  for (const auto& [device, records] : summary["tuning"].items())
    rows.push_back({"tuning", fmt::format("{} records", records.size()), device});
  for (auto& row : rows) std::erase(row, "");
  print_table(rows);
}

}  // namespace

void inspect_command(const Arguments& arguments) {
  const Json summary = summarize(arguments);
  if (arguments.json) return print_json(summary);
  if (arguments.dot) return fmt::print("{}", to_dot(summary));
  if (arguments.html) return fmt::print("{}", to_html(summary));
  print_summary(summary);
}

}  // namespace graven::cli
