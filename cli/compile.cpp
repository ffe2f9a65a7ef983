#include <algorithm>
#include <filesystem>

#include "cli/progress_bar.h"
#include "cli/values.h"

namespace graven::cli {
namespace {

// As in "ConvBias +20, Elemwise -37". Work on weights alone is left out, since it is folded in the end.
std::string changes_between(const Graph& before, const Graph& after) {
  std::map<std::string_view, int> changes;
  for (const Graph* graph : {&before, &after}) {
    for (const Node* node : graph->live_nodes()) {
      if (runtime::computes(*node) && !node->foldable) changes[node->type->name] += graph == &after ? 1 : -1;
    }
  }
  std::erase_if(changes, [](const auto& change) { return change.second == 0; });
  return join(changes, ", ",
              [](const auto& change) { return fmt::format("{} {:+}", change.first, change.second); });
}

void print_losses(std::span<const compiler::NodeLoss> losses) {
  constexpr size_t kShown = 5;
  if (losses.empty()) return;
  std::vector<std::vector<std::string>> rows{{"loses most in int8 (see --keep-float)", "relative L2 error"}};
  for (const auto& [node, error] : losses.first(std::min(kShown, losses.size())))
    rows.push_back({node, fmt::format("{:.1e}", error)});
  print_table(rows);
}

}  // namespace

void compile_command(const Arguments& arguments) {
  compiler::CompileOptions options = compile_options(arguments);
  std::vector<std::vector<std::string>> rows;
  options.observer = [&](std::string_view pass, const Graph& before, const GraphPtr& after) {
    const std::string changes = changes_between(before, *after);
    if (!changes.empty()) rows.push_back({std::string(pass), changes});
  };
  std::vector<compiler::NodeLoss> losses;
  options.calibration.progress = [](int64_t done, int64_t total) {
    show_progress("calibrating", done, total);
  };
  options.calibration.report = [&](const std::vector<compiler::NodeLoss>& found) { losses = found; };
  const GraphPtr graph = compiler::compile(arguments.model, arguments.output, options);
  print_table(rows);
  print_losses(losses);
  print_line(fmt::format("{}: {} nodes, {} bytes", arguments.output,
                         std::ranges::count_if(graph->nodes(), runtime::computes),
                         std::filesystem::file_size(arguments.output)));
}

}  // namespace graven::cli
