#include "compiler/compile.h"

#include <algorithm>

#include "base/fork_guard.h"
#include "base/protected_inputs.h"
#include "compiler/large_values.h"
#include "compiler/tensor_tracker.h"
#include "graph/rewriter.h"
#include "opr/block_quantization.h"
#include "opr/quantization.h"
#include "passes/arrange_decoder.h"
#include "passes/passes.h"
#include "runtime/planning/schedule.h"
#include "serialization/model_file.h"

namespace graven::compiler {
namespace {

GraphPtr to_float16(const Graph& graph, const Calibration& calibration) {
  constexpr double kHeadroom = 2;  // For inputs that go further than the samples.
  if (!calibration.samples) return passes::narrow_floats(graph, DType::Float16);
  const double limit = passes::largest_of(DType::Float16) / kHeadroom;
  return passes::narrow_floats(graph, DType::Float16, find_large_values(graph, calibration, limit));
}

void check_precision(const CompileOptions& options) {
  const Calibration& calibration = options.calibration;
  const std::string& precision = options.precision;
  require(precision == "fp32" || precision == "fp16" || precision == "bf16" || precision == "int8",
          "unknown precision '{}'; there are fp32, fp16, bf16 and int8", precision);
  require(precision == "int8" || precision == "fp16" || !calibration.samples,
          "calibration is for the precisions int8 and fp16, not {}", precision);
  const bool calibrates_int8 = precision == "int8" && calibration.samples;
  require(calibrates_int8 || calibration.percentile == 100,
          "a percentile needs samples to calibrate int8 on");
  require(calibrates_int8 || options.compression.weights || calibration.keep_float.empty(),
          "nodes to keep in float need samples to calibrate int8 on, or weights to compress");
  check(options.compression);
}

}  // namespace

bool is_quantized(const Graph& graph) {
  return std::ranges::any_of(live_nodes_with_bodies(graph), [](const Node* node) {
    const bool rounds_x =
        opr::is_block_quantized_product(*node) && node->param.as<schema::BlockQuantizedParam>().may_round_x;
    return rounds_x || node->is<opr::Quantize>() || node->is<opr::Dequantize>() ||
           node->param.is<schema::QuantizedParam>();
  });
}

std::vector<GraphPtr> with_changed_ports(std::vector<GraphPtr> entry_points, const CompileOptions& options) {
  for (const std::string& name : options.last_position) {
    bool is_found = false;
    for (GraphPtr& graph : entry_points) {
      if (std::ranges::count(graph->outputs(), name, &Output::name) == 0) continue;
      graph = passes::keep_last_position(*graph, name);
      is_found = true;
    }
    require(is_found, "the model has no output named '{}' to take the last position of", name);
  }
  if (!options.state.finds_caches && options.state.pairs.empty()) return entry_points;
  require(!options.calibration.samples,
          "a model with state cannot be calibrated; quantise its weights alone");
  const DType key_dtype = options.precision == "fp16"   ? DType::Float16
                          : options.precision == "bf16" ? DType::BFloat16
                                                        : DType::Float32;
  return passes::make_stateful(entry_points, options.state, key_dtype);
}

GraphPtr optimize(GraphPtr graph, const CompileOptions& options) {
  check_precision(options);
  const Calibration& calibration = options.calibration;
  const Compression& compression = options.compression;
  const bool is_int8 = options.precision == "int8";
  const bool is_fp16 = options.precision == "fp16", is_bf16 = options.precision == "bf16";
  const bool calibrates_int8 = is_int8 && calibration.samples;
  std::vector<std::string> disabled = options.disabled_passes;
  if (calibrates_int8) disabled.emplace_back("merge_projections");  // The parts would share one scale.

  const auto take = [&](std::string_view step, GraphPtr next) {
    if (options.observer) options.observer(step, *graph, next);
    graph = std::move(next);
  };
  const auto run_passes = [&](passes::Phase phase) {
    if (!options.run_passes) return;
    const ForkGuard guard;  // Passes fill their static tables on first use.
    graph = passes::optimize(std::move(graph), disabled, options.observer, phase);
  };

  if (is_int8) take("lower_fake_quantization", in_all_bodies(*graph, &passes::lower_fake_quantization));
  require(!is_int8 || calibration.samples || is_quantized(*graph),
          "int8 needs samples to calibrate on, since the model has no 8-bit quantisation of its own");
  run_passes(passes::Phase::Main);
  // Last, so that weights are folded in float32 and rounded once.
  if (is_fp16) take("float16", to_float16(*graph, calibration));
  if (is_bf16) take("bfloat16", passes::narrow_floats(*graph, DType::BFloat16));
  if (calibrates_int8)
    take("calibrate", calibrate(*in_all_bodies(*graph, &passes::fold_constants), calibration));
  if (compression.weights) {
    const GraphPtr folded = in_all_bodies(*graph, &passes::fold_constants);
    take("compress_weights", compress_weights(*folded, compression, calibration.keep_float));
    run_passes(passes::Phase::AfterCompression);
  }
  if (compression.activations)
    take("activations", allow_rounded_activations(*graph, compression.activations == "int8"));
  // A decoder's products are GEMVs, which take any count of channels.
  if (options.run_passes && passes::has_cache(*graph)) {
    take("arrange_decoder", passes::arrange_decoder(*graph));
  } else if (is_fp16 || is_bf16) {
    run_passes(passes::Phase::AfterNarrowing);
  }
  return graph;
}

namespace {

GraphPtr optimize_and_save(const Network& network, const std::string& output_path,
                           const CompileOptions& options) {
  ProtectedInputs::require_none_is(output_path);  // Saving checks too, but only after all the work.
  TensorTracker tracker(network);
  const GraphPtr graph = optimize(with_changed_ports({network.graph}, options)[0], options);
  require_use_for_activations(options.compression, {graph});
  const runtime::Schedule runnable(*graph);  // What could never run is refused now, not at load.
  serialization::ModelFile file{
      .graph = graph, .metadata = options.metadata, .source_tensors = tracker.tensors_of(graph)};
  file.metadata.insert(network.metadata.begin(), network.metadata.end());
  serialization::save(file, output_path);
  return graph;
}

}  // namespace

GraphPtr compile(GraphPtr graph, const std::string& output_path, const CompileOptions& options) {
  return compile(Network{std::move(graph)}, output_path, options);
}

GraphPtr compile(const Network& network, const std::string& output_path, const CompileOptions& options) {
  require(options.import.shapes.empty() && options.import.frozen.empty(),
          "only the inputs of an ONNX model can be frozen or given shapes");
  require(options.import.outputs.empty() && options.import.trainable.empty(),
          "outputs and trainable weights are chosen when a model is read");
  require(!network.graph->outputs().empty(), "the graph has no outputs");
  const ProtectedInputs samples;
  return optimize_and_save(network, output_path, options);
}

GraphPtr compile(const std::string& onnx_path, const std::string& output_path,
                 const CompileOptions& options) {
  const ProtectedInputs inputs({onnx_path});
  ProtectedInputs::require_none_is(output_path);
  return optimize_and_save(importer::import_network(onnx_path, options.import), output_path, options);
}

}  // namespace graven::compiler
