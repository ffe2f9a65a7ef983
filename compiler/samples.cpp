#include "compiler/samples.h"

#include <algorithm>
#include <filesystem>

#include "compiler/npy.h"
#include "importer/import.h"

namespace graven::compiler {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator at(folder, error); !error && at != fs::directory_iterator();
       at.increment(error)) {
    if (!at->path().filename().string().starts_with('.')) paths.push_back(at->path());
  }
  require(!error, "cannot read the calibration folder '{}': {}", folder.string(), error.message());
  std::ranges::sort(paths);
  return paths;
}

bool is_array(const fs::path& path) {
  return path.extension() == ".npy";
}

Tensor fitted(Tensor value, Var input) {
  const std::string_view name = input.node->name();
  value = importer::narrowed_for_input(name, input.dtype(), value);
  if (value.shape().size() + 1 == input.rank()) {
    Shape shape = value.shape();
    shape.insert(shape.begin(), 1);
    if (std::ranges::equal(to_dims(shape), input.shape(), may_equal)) value = value.reshaped(shape);
  }
  const auto is_nan = [](double x) { return std::isnan(x); };
  require(std::ranges::none_of(value.to_vector<double>(), is_nan), "input '{}' has NaN in it", name);
  return value;
}

}  // namespace

Samples samples_in(const std::string& folder) {
  Samples samples;
  for (const fs::path& path : entries_of(folder)) {
    std::error_code unreadable;
    std::map<std::string, fs::path> files;
    if (fs::is_directory(path, unreadable)) {
      for (const fs::path& file : entries_of(path)) {
        if (is_array(file)) files[file.stem()] = file;
      }
    } else if (is_array(path)) {
      files[""] = path;
    }
    if (files.empty()) continue;
    samples.push_back({path, [files] {
                         Sample::Values values;
                         for (const auto& [name, file] : files) values[name] = read_npy(file);
                         return values;
                       }});
  }
  require(!samples.empty(), "the calibration folder '{}' has no .npy files", folder);
  return samples;
}

Tensors inputs_from(const Sample& sample, const Graph& graph) {
  Sample::Values values = sample.read();
  const std::string names =
      join(graph.inputs(), ", ", [](Var input) { return std::string(input.node->name()); });
  if (auto unnamed = values.extract("")) {
    require(
        graph.inputs().size() == 1,
        "it is one array, but the inputs are {}; give each sample a folder with an INPUT.npy for each, or in "
        "Python a dict",
        names);
    values[std::string(graph.inputs()[0].node->name())] = unnamed.mapped();
  }
  Tensors inputs;
  for (Var input : graph.inputs()) {
    const auto found = values.extract(std::string(input.node->name()));
    require(!found.empty(), "it lacks input '{}'", input.node->name());
    inputs.push_back(fitted(found.mapped(), input));
  }
  if (!values.empty()) fail("there is no input '{}'; there are {}", values.begin()->first, names);
  return inputs;
}

}  // namespace graven::compiler
