#include <malloc.h>

#include <algorithm>
#include <filesystem>

#include "cli/progress_bar.h"
#include "cli/values.h"

namespace graven::cli {
namespace {

using Counts = std::map<std::string_view, int>;

// Work on weights alone is left out, since it is folded in the end.
Counts count_operators(const Graph& graph) {
  Counts counts;
  for (const Node* node : live_nodes_with_bodies(graph)) {
    if (runtime::computes(*node) && !node->foldable) ++counts[node->type->name];
  }
  return counts;
}

// As in "ConvBias +20, Elemwise -37".
std::string changes_between(const Counts& before, const Counts& after) {
  Counts changes = after;
  for (const auto& [name, count] : before) changes[name] -= count;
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

// Each pass frees a whole graph of small blocks. glibc would list them by size and merge them later, when a
// large graph's have left the cache.
void merge_freed_blocks_at_once() {
#ifdef M_MXFAST
  mallopt(M_MXFAST, 0);
#endif
}

}  // namespace

void compile_command(const Arguments& arguments) {
  merge_freed_blocks_at_once();
  compiler::CompileOptions options = compile_options(arguments);
  std::vector<std::vector<std::string>> rows;
  std::optional<Counts> counts;
  options.observer = [&](std::string_view pass, const Graph& before, const GraphPtr& after) {
    const Counts earlier = counts ? *counts : count_operators(before);
    const std::string changes = changes_between(earlier, counts.emplace(count_operators(*after)));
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
                         std::ranges::count_if(live_nodes_with_bodies(*graph),
                                               [](const Node* node) { return runtime::computes(*node); }),
                         std::filesystem::file_size(arguments.output)));
}

}  // namespace graven::cli
