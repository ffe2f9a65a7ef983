#include <charconv>
#include <filesystem>

#include "base/log.h"
#include "cli/values.h"
#include "compiler/npy.h"
#include "importer/import.h"
#include "runtime/context.h"

namespace graven::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "output_";

fs::path output_path(const fs::path& folder, size_t index) {
  return folder / fmt::format("{}{}.npy", kPrefix, index);
}

// The files that a model with more than `count` outputs has left.
std::vector<std::string> stale_outputs(const fs::path& folder, size_t count) {
  std::vector<std::string> paths;
  std::error_code error;
  for (fs::directory_iterator at(folder, error); !error && at != fs::directory_iterator();
       at.increment(error)) {
    const std::string name = at->path().filename();
    if (!name.starts_with(kPrefix)) continue;
    size_t index = 0;
    std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), index);
    std::error_code dangling;
    if (index >= count && at->path() == output_path(folder, index) && !at->is_directory(dangling))
      paths.push_back(at->path());
  }
  require(!error, "cannot read the folder '{}': {}", folder.string(), error.message());
  return paths;
}

void write_outputs(const Tensors& outputs, const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  require(!error, "cannot create the folder '{}': {}", folder.string(), error.message());
  FileTransaction files;
  const std::vector<std::string> stale = stale_outputs(folder, outputs.size());
  for (const std::string& path : stale) files.remove(path);
  for (size_t index = 0; index < outputs.size(); ++index)
    files.write(output_path(folder, index),
                [&](AtomicFile& file) { compiler::write_npy(outputs[index], file); });
  files.commit();
  for (const std::string& path : stale)
    log::warning(fmt::format("removed '{}', an output of an earlier model", path));
}

}  // namespace

void run_command(const Arguments& arguments) {
  const runtime::ModelPtr model = open_model(arguments);
  std::map<std::string, Tensor> inputs = read_tensors(arguments.inputs);
  runtime::Context context(model);
  context.stream().set_seed(arguments.seed);
  for (auto& [name, value] : inputs) {
    const size_t index = model->input_index(name);
    value = importer::narrowed_for_input(name, model->graph().inputs()[index].dtype(), value);
    context.set_input(index, value);
  }
  context.run();

  const std::vector<Output>& outputs = model->graph().outputs();
  Tensors values;
  for (size_t index = 0; index < outputs.size(); ++index) values.push_back(context.share_output(index));
  write_outputs(values, arguments.output);
  for (size_t index = 0; index < outputs.size(); ++index) {
    print_line(fmt::format("{}: {} {}", output_path(arguments.output, index).string(), outputs[index].name,
                           values[index].desc()));
  }
}

}  // namespace graven::cli
