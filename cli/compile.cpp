#include <malloc.h>

#include <algorithm>
#include <filesystem>

#include "base/protected_inputs.h"
#include "cli/progress_bar.h"
#include "cli/values.h"
#include "compiler/link.h"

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

void print_losses(std::string_view title, std::span<const compiler::NodeLoss> losses) {
  constexpr size_t kShown = 5;
  if (losses.empty()) return;
  std::vector<std::vector<std::string>> rows{
      {fmt::format("{} (see --keep-float)", title), "relative L2 error"}};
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

void compile_together(const Arguments& arguments, compiler::CompileOptions options) {
  require(
      options.import.shapes.empty() && options.import.frozen.empty() && options.import.outputs.empty() &&
          !options.calibration.samples,
      "--shape, --freeze, --outputs and --calibrate are for one model; compile each alone, and link them");
  std::vector<std::string> paths{arguments.model};
  paths.insert(paths.end(), arguments.entry_points.begin(), arguments.entry_points.end());
  const ProtectedInputs inputs(paths);
  std::vector<serialization::EntryPoint> entry_points;
  for (const std::string& path : paths) {
    Network network = importer::import_network(path, {});
    entry_points.push_back({std::filesystem::path(path).stem(), network.graph});
    options.metadata.merge(network.metadata);
  }
  compiler::compile(entry_points, arguments.output, options);
  print_line(fmt::format("{}: the entry points {}, {} bytes", arguments.output,
                         join(entry_points, ", ", &serialization::EntryPoint::name),
                         std::filesystem::file_size(arguments.output)));
}

}  // namespace

void compile_command(const Arguments& arguments) {
  merge_freed_blocks_at_once();
  compiler::CompileOptions options = compile_options(arguments);
  if (!arguments.entry_points.empty()) return compile_together(arguments, options);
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
  std::vector<compiler::NodeLoss> weight_losses;
  options.compression.report = [&](const std::vector<compiler::NodeLoss>& found) { weight_losses = found; };
  const GraphPtr graph = compiler::compile(arguments.model, arguments.output, options);
  print_table(rows);
  print_losses("loses most in int8", losses);
  print_losses("its weight loses most", weight_losses);
  if (!weight_losses.empty()) {
    print_line(fmt::format("{} weights compressed, with a median error of {:.1e}", weight_losses.size(),
                           weight_losses[weight_losses.size() / 2].error));
  }
  print_line(fmt::format("{}: {} nodes, {} bytes", arguments.output,
                         std::ranges::count_if(live_nodes_with_bodies(*graph),
                                               [](const Node* node) { return runtime::computes(*node); }),
                         std::filesystem::file_size(arguments.output)));
}

}  // namespace graven::cli
