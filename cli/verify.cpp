#include "compiler/verify.h"

#include <algorithm>

#include "base/log.h"
#include "cli/sample_inputs.h"
#include "cli/values.h"

namespace graven::cli {
namespace {

// Those that --input gives, and random ones that fit them.
Tensors inputs_for(const GraphPtr& graph, const std::vector<std::string>& assignments) {
  const runtime::Model model(graph, dnn::open_device({"reference"}));
  const SampleInputs samples(model, {.inputs = assignments});
  samples.warn_of_assumed_extents();
  Tensors inputs = samples.values();
  const std::map<std::string, Tensor> given = read_tensors(assignments);
  for (size_t index = 0; Var input : graph->inputs()) {
    const auto is_zero = [](std::byte byte) { return byte == std::byte{0}; };
    if (!std::ranges::all_of(inputs[index++].bytes(), is_zero) || is_float(input.dtype()) ||
        given.contains(std::string(input.node->name())))
      continue;
    log::warning(fmt::format("input '{}' is all zeros, which may hide a fault; --input gives it real values",
                             input.node->name()));
  }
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

}  // namespace

void verify_command(const Arguments& arguments) {
  const compiler::CompileOptions options = compile_options(arguments);
  const GraphPtr graph = importer::import_onnx(arguments.model, options.import);
  const double tolerance = arguments.tolerance.value_or(default_tolerance(*graph, arguments));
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
