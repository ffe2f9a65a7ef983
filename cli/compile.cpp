#include "compiler/compile.h"

#include <algorithm>
#include <filesystem>

#include "cli/values.h"
#include "passes/pipeline.h"

namespace graven::cli {

void compile_command(const Arguments& arguments) {
  const std::vector<std::string> known = passes::pass_names();
  for (const std::string& name : arguments.disabled_passes) {
    if (std::ranges::count(known, name) == 0)
      throw UsageError(fmt::format("there is no pass '{}'; there are {}", name, join(known)));
  }
  const compiler::CompileOptions options{
      .import = {parse_shapes(arguments.shapes), read_tensors(arguments.frozen)},
      .precision = arguments.precision,
      .disabled_passes = arguments.disabled_passes,
      .run_passes = !arguments.no_passes};
  const GraphPtr graph = compiler::compile(arguments.model, arguments.output, options);
  print_line(fmt::format("{}: {} nodes, {} bytes", arguments.output,
                         std::ranges::count_if(graph->nodes(), runtime::computes),
                         std::filesystem::file_size(arguments.output)));
}

}  // namespace graven::cli
