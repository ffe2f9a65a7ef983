#include "compiler/compile.h"

#include <filesystem>

#include "passes/pipeline.h"
#include "runtime/schedule.h"
#include "serialization/model_file.h"

namespace graven::compiler {

GraphPtr optimize(GraphPtr graph, const CompileOptions& options) {
  require(options.precision == "fp32", "unknown precision '{}'", options.precision);
  return options.run_passes ? passes::optimize(std::move(graph), options.disabled_passes) : graph;
}

GraphPtr compile(const std::string& onnx_path, const std::string& output_path,
                 const CompileOptions& options) {
  std::error_code missing;
  require(!std::filesystem::equivalent(onnx_path, output_path, missing),
          "the output '{}' would replace the model", output_path);
  GraphPtr graph = optimize(importer::import_onnx(onnx_path, options.import), options);
  const runtime::Schedule runnable(*graph);  // What could never run is refused now, not at load.
  serialization::save({graph}, output_path);
  return graph;
}

}  // namespace graven::compiler
