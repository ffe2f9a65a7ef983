#include "compiler/compile.h"

#include <filesystem>

#include "passes/passes.h"
#include "runtime/schedule.h"
#include "serialization/model_file.h"

namespace graven::compiler {

GraphPtr optimize(GraphPtr graph, const CompileOptions& options) {
  require(options.precision == "fp32" || options.precision == "fp16",
          "unknown precision '{}'; there are fp32 and fp16", options.precision);
  if (options.run_passes)
    graph = passes::optimize(std::move(graph), options.disabled_passes, options.observer);
  if (options.precision == "fp32") return graph;
  // Last, so that weights are folded in float32 and rounded once.
  GraphPtr narrowed = passes::dead_code(*passes::float16(*graph));
  if (options.observer) options.observer("float16", *graph, narrowed);
  return narrowed;
}

namespace {

GraphPtr optimize_and_save(GraphPtr graph, const std::string& output_path, const CompileOptions& options) {
  graph = optimize(std::move(graph), options);
  const runtime::Schedule runnable(*graph);  // What could never run is refused now, not at load.
  serialization::save({graph}, output_path);
  return graph;
}

}  // namespace

GraphPtr compile(GraphPtr graph, const std::string& output_path, const CompileOptions& options) {
  require(options.import.shapes.empty() && options.import.frozen.empty(),
          "only the inputs of an ONNX model can be frozen or given shapes");
  require(!graph->outputs().empty(), "the graph has no outputs");
  return optimize_and_save(std::move(graph), output_path, options);
}

GraphPtr compile(const std::string& onnx_path, const std::string& output_path,
                 const CompileOptions& options) {
  std::error_code missing;
  require(!std::filesystem::equivalent(onnx_path, output_path, missing),
          "the output '{}' would replace the model", output_path);
  return optimize_and_save(importer::import_onnx(onnx_path, options.import), output_path, options);
}

}  // namespace graven::compiler
