#pragma once

#include <string>
#include <vector>

#include "compiler/calibrate.h"
#include "compiler/compress.h"
#include "importer/import.h"
#include "passes/pipeline.h"
#include "passes/ports.h"

// The whole jobs that the command line and Python offer.
namespace graven::compiler {

struct CompileOptions {
  importer::Options import;
  std::string precision = "fp32";
  std::vector<std::string> disabled_passes;
  bool run_passes = true;
  Calibration calibration;  // For int8, unless the graph was trained with fake quantisation.
  Compression compression;  // It shares `keep_float` with the calibration.
  passes::Observer observer;
  std::map<std::string, std::string> metadata;  // Beside that of an ONNX model, which it overrides.
  passes::StateOptions state;
  std::vector<std::string> last_position;  // Outputs that give nothing but that.
};

bool is_quantized(const Graph& graph);

// With the states and the last positions that the options ask for.
std::vector<GraphPtr> with_changed_ports(std::vector<GraphPtr> entry_points, const CompileOptions& options);

GraphPtr optimize(GraphPtr graph, const CompileOptions& options = {});

// A graph to .gvn; returns the graph that was saved.
GraphPtr compile(GraphPtr graph, const std::string& output_path, const CompileOptions& options = {});
// Likewise, with its metadata. The file keeps the names of the tensors that it still computes.
GraphPtr compile(const Network& network, const std::string& output_path, const CompileOptions& options = {});

// ONNX to .gvn; returns the graph that was saved. A failure leaves `output_path` as it was.
GraphPtr compile(const std::string& onnx_path, const std::string& output_path,
                 const CompileOptions& options = {});

}  // namespace graven::compiler
