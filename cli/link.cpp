#include "compiler/link.h"
#include <filesystem>
#include "cli/values.h"

namespace graven::cli {

void link_command(const Arguments& arguments) {
  std::vector<std::pair<std::string, std::string>> entry_points;
  for (const std::string& text : arguments.entry_points)
    entry_points.push_back(split_assignment(text, "NAME=FILE.gvn"));
  compiler::link(entry_points, arguments.output);
  print_line(fmt::format("{}: {} entry point{}, {} bytes", arguments.output, entry_points.size(),
                         entry_points.size() == 1 ? "" : "s", std::filesystem::file_size(arguments.output)));
}

}  // namespace graven::cli
