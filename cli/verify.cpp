#include "compiler/verify.h"

#include <algorithm>

#include "base/log.h"
#include "cli/onnx_runtime.h"
#include "cli/sample_inputs.h"
#include "cli/values.h"
#include "dnn/cpu/processor.h"
#include "loader/open.h"

namespace graven::cli {
namespace {

Comparer onnx_runtime_comparer = nullptr;

void warn_of_zeros(const Graph& graph, const Tensors& inputs, const std::vector<std::string>& assignments) {
  const std::map<std::string, Tensor> given = read_tensors(assignments);
  for (size_t index = 0; Var input : graph.inputs()) {
    const auto is_zero = [](std::byte byte) { return byte == std::byte{0}; };
    if (!std::ranges::all_of(inputs[index++].bytes(), is_zero) || is_float(input.dtype()) ||
        given.contains(std::string(input.node->name())))
      continue;
    log::warning(fmt::format("input '{}' is all zeros, which may hide a fault; --input gives it real values",
                             input.node->name()));
  }
}

std::unique_ptr<runtime::Context> context_with(const runtime::ModelPtr& model, const Tensors& inputs) {
  auto context = std::make_unique<runtime::Context>(model);
  for (size_t index = 0; index < inputs.size(); ++index) context->set_input(index, inputs[index]);
  return context;
}

// Those that --input gives, and random ones that fit them.
Tensors inputs_for(const GraphPtr& graph, const std::vector<std::string>& assignments) {
  const auto model = std::make_shared<const runtime::Model>(graph, dnn::open_device({"reference"}));
  Tensors inputs = SampleInputs::that_suit(*model, {.inputs = assignments}, [&](const Tensors& samples) {
    context_with(model, samples)->prepare();
  });
  warn_of_zeros(*graph, inputs, assignments);
  return inputs;
}

// In a quantised model, the last bit of a float can decide a whole level.
double default_tolerance(const Graph& graph, const Arguments& arguments) {
  if (arguments.weights == "int4") return 0.5;
  if (arguments.precision == "int8" || arguments.weights == "int8" || arguments.activations == "int8" ||
      compiler::is_quantized(graph))
    return 0.1;
  const auto is_bfloat16 = [](const Node& node) {
    return std::ranges::count(node.output_types, DType::BFloat16, &TensorType::dtype) > 0;
  };
  if (arguments.precision == "bf16" || std::ranges::any_of(graph.nodes(), is_bfloat16)) return 5e-2;
  return arguments.precision == "fp32" && !arguments.weights && !arguments.tf32 ? 1e-4 : 1e-2;
}

void compare_with_onnx_runtime(const GraphPtr& graph, const Arguments& arguments,
                               const compiler::CompileOptions& options, double tolerance) {
  const serialization::ModelFile file{.graph = compiler::optimize(graph, options)};
  const auto compiled = serialization::dump(file);
  Comparison comparison{.onnx_path = arguments.model,
                        .compiled = compiled,
                        .frozen = options.import.frozen,
                        .device = device_options(arguments),
                        .tolerance = tolerance};
  if (comparison.device.threads == 0) comparison.device.threads = dnn::cpu::usable_cores();
  const runtime::ModelPtr model = graven::open_model(file, comparison.device);
  // One pixel or one token would say little about speed.
  const Tensors inputs = SampleInputs::that_suit(
      *model, {.inputs = arguments.inputs},
      [&](const Tensors& samples) { context_with(model, samples)->run(); }, {256, 512, 1024, 32, 1});
  warn_of_zeros(*file.graph, inputs, arguments.inputs);
  for (size_t index = 0; Var input : file.graph->inputs())
    comparison.inputs.emplace(input.node->name(), inputs[index++]);
  onnx_runtime_comparer(comparison);
}

}  // namespace

void set_onnx_runtime_comparer(Comparer comparer) {
  onnx_runtime_comparer = comparer;
}

void verify_command(const Arguments& arguments) {
  require(!arguments.onnx_runtime || onnx_runtime_comparer != nullptr,
          "--onnxruntime needs the 'graven' command of the Python package; 'pip install . onnxruntime' adds "
          "both");
  const compiler::CompileOptions options = compile_options(arguments);
  const GraphPtr graph = importer::import_onnx(arguments.model, options.import);
  const double tolerance = arguments.tolerance.value_or(default_tolerance(*graph, arguments));
  if (arguments.onnx_runtime) return compare_with_onnx_runtime(graph, arguments, options, tolerance);
  const compiler::Verdict verdict = compiler::verify(graph, inputs_for(graph, arguments.inputs), options,
                                                     device_options(arguments), tolerance);

  std::vector<std::vector<std::string>> rows{{"output", "relative L2 error"}};
  for (size_t index = 0; index < verdict.errors.size(); ++index) {
    rows.push_back({graph->outputs()[index].name, fmt::format("{:.1e}", verdict.errors[index])});
  }
  print_table(rows);
  if (!verdict.first_nan.empty())
    print_line(fmt::format("the reference gives NaN too, first in {}", verdict.first_nan));
  require(verdict.agrees, "the results differ from the reference by more than {}, {}{}{}", tolerance,
          verdict.pass.empty() ? "even without passes" : "first after the pass " + verdict.pass,
          verdict.node.empty() ? "" : ", first in " + verdict.node,
          verdict.is_in_kernels ? "; that graph agrees on the reference loops, so the device's kernels differ"
                                : "");
}

}  // namespace graven::cli
