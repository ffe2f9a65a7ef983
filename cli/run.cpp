#include <filesystem>

#include "cli/values.h"
#include "compiler/npy.h"
#include "importer/import.h"
#include "runtime/context.h"

namespace graven::cli {

void run_command(const Arguments& arguments) {
  const runtime::ModelPtr model = open_model(arguments);
  std::map<std::string, Tensor> inputs = read_tensors(arguments.inputs);
  runtime::Context context(model);
  for (auto& [name, value] : inputs) {
    const size_t index = model->input_index(name);
    value = importer::narrowed_for_input(name, model->graph().inputs()[index].dtype(), value);
    context.set_input(index, value);
  }
  context.run();

  std::error_code error;
  std::filesystem::create_directories(arguments.output, error);
  require(!error, "cannot create the folder '{}': {}", arguments.output, error.message());
  for (size_t index = 0; index < model->graph().outputs().size(); ++index) {
    const Tensor value = context.share_output(index);
    const std::string path = std::filesystem::path(arguments.output) / fmt::format("output_{}.npy", index);
    compiler::write_npy(value, path);
    print_line(fmt::format("{}: {} {}", path, model->graph().outputs()[index].name, value.desc()));
  }
}

}  // namespace graven::cli
