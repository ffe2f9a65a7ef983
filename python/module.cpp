#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <unistd.h>

#include "base/elemwise_modes.h"
#include "base/fork_guard.h"
#include "base/protected_inputs.h"
#include "cli/commands.h"
#include "cli/onnx_runtime.h"
#include "compiler/compile.h"
#include "compiler/link.h"
#include "importer/value_converter.h"
#include "opr/table.h"
#include "passes/passes.h"
#include "python/bindings.h"

namespace graven::python {
namespace {

// From a folder, or a list of dicts.
compiler::Samples to_samples(nb::handle given) {
  if (nb::isinstance<nb::bytes>(given)) return compiler::samples_in(to_text(nb::cast<nb::bytes>(given)));
  compiler::Samples samples;
  for (nb::handle arrays : given) {
    compiler::Sample::Values values;
    for (const auto& [name, array] : nb::cast<std::map<std::string, Array>>(arrays))
      values[name] = copy_of(array);
    samples.push_back({std::to_string(samples.size()), [values] { return values; }});
  }
  return samples;
}

// `source` is the path of an ONNX file, or what was built from `files_read`: (graph, tensors), or a dict of
// graphs. `calibration` is (samples, percentile, keep_float), `compression` (weights, block size,
// activations), and `ports` (stateful, state, last_position).
nb::dict compile(nb::handle source, const std::vector<nb::bytes>& files_read, const nb::bytes& output,
                 std::string precision, std::map<std::string, Shape> shapes,
                 const std::map<std::string, Array>& frozen, std::vector<std::string> disabled_passes,
                 bool run_passes, const nb::tuple& calibration, const nb::tuple& compression,
                 std::map<std::string, std::string> metadata, const nb::tuple& ports) {
  const ProtectedInputs inputs(to_texts(files_read));
  std::vector<compiler::NodeLoss> losses;
  compiler::CompileOptions options{.import = {.shapes = std::move(shapes)},
                                   .precision = std::move(precision),
                                   .disabled_passes = std::move(disabled_passes),
                                   .run_passes = run_passes,
                                   .metadata = std::move(metadata)};
  options.state.finds_caches = nb::cast<bool>(ports[0]);
  options.state.pairs = nb::cast<std::map<std::string, std::string>>(ports[1]);
  options.last_position = nb::cast<std::vector<std::string>>(ports[2]);
  if (!calibration[0].is_none()) options.calibration.samples = to_samples(calibration[0]);
  options.calibration.percentile = nb::cast<double>(calibration[1]);
  options.calibration.keep_float = nb::cast<std::vector<std::string>>(calibration[2]);
  options.calibration.report = [&](const std::vector<compiler::NodeLoss>& found) {
    losses.insert(losses.end(), found.begin(), found.end());
  };
  options.compression = {nb::cast<std::optional<std::string>>(compression[0]),
                         nb::cast<std::optional<int64_t>>(compression[1]),
                         nb::cast<std::optional<std::string>>(compression[2]), options.calibration.report};
  for (const auto& [name, value] : frozen) options.import.frozen[name] = copy_of(value);
  const std::string output_path = to_text(output);
  if (nb::isinstance<nb::tuple>(source)) {
    // A copy, since other threads may go on building.
    const Network network = copy_of_network(nb::cast<nb::tuple>(source));
    const WithoutGil others_may_run;
    compiler::compile(network, output_path, options);
  } else if (nb::isinstance<nb::dict>(source)) {
    std::vector<serialization::EntryPoint> entry_points;
    for (const auto [name, graph] : nb::cast<nb::dict>(source))
      entry_points.push_back({nb::cast<std::string>(name), passes::dead_code(nb::cast<const Graph&>(graph))});
    const WithoutGil others_may_run;
    compiler::compile(entry_points, output_path, options);
  } else {
    const std::string onnx_path = to_text(nb::cast<nb::bytes>(source));
    const WithoutGil others_may_run;
    compiler::compile(onnx_path, output_path, options);
  }
  std::ranges::stable_sort(losses, std::greater(), &compiler::NodeLoss::error);
  nb::dict errors;
  for (const auto& [node, error] : losses) errors[leniently_decoded(node.c_str())] = error;
  return errors;
}

void link_files(const std::vector<std::string>& names, const std::vector<nb::bytes>& paths,
                const nb::bytes& output) {
  std::vector<std::pair<std::string, std::string>> entry_points;
  for (const std::string& name : names)
    entry_points.emplace_back(name, to_text(paths.at(entry_points.size())));
  const std::string output_path = to_text(output);
  const WithoutGil others_may_run;
  compiler::link(entry_points, output_path);
}

void compare_with_onnx_runtime(const cli::Comparison& comparison) {
  const auto arrays = [](const std::map<std::string, Tensor>& tensors) {
    nb::dict named;
    for (const auto& [name, value] : tensors) named[name.c_str()] = to_numpy(value);
    return named;
  };
  try {
    nb::dict options;
    options["device"] = comparison.device.name;
    options["threads"] = comparison.device.threads;
    options["tf32"] = comparison.device.tf32;
    options["memory_limit"] = comparison.device.memory_limit;
    options["disable_algorithms"] = comparison.device.disabled;
    nb::module_::import_("graven._verify")
        .attr("compare_with_onnx_runtime")(nb::bytes(comparison.onnx_path.c_str()),
                                           nb::bytes(comparison.compiled.data(), comparison.compiled.size()),
                                           arrays(comparison.inputs), arrays(comparison.frozen), options,
                                           comparison.tolerance);
  } catch (const nb::python_error& error) {
    fail("{}", nb::str(error.value()).c_str());
  }
}

int run_command_line(const std::vector<nb::bytes>& arguments) {
  cli::set_onnx_runtime_comparer(compare_with_onnx_runtime);
  return cli::run_command_line(to_texts(arguments));
}

void bind_tables(nb::module_& module) {
  nb::dict operators;
  for (const OperatorType* type : opr::OperatorTable::builtin().rows()) {
    operators[std::string(type->name).c_str()] =
        nb::make_tuple(to_string(type->input_counts), field_names(*type));
  }
  nb::list modes;
  for (ElemwiseMode mode : schema::EnumValuesElemwiseMode()) modes.append(EnumNameElemwiseMode(mode));
  nb::list imported;
  for (const importer::Converter& converter : importer::converters())
    imported.append(std::string(converter.op_type));
  for (const importer::ValueConverter& converter : importer::value_converters())
    imported.append(std::string(converter.op_type));
  imported.sort();
  module.attr("operators") = operators;
  module.attr("elemwise_modes") = modes;
  module.attr("onnx_operators") = imported;
  module.attr("onnx_opsets") = nb::make_tuple(importer::kOldestOpset, importer::kNewestOpset);
}

void translate_error(const std::exception_ptr& thrown, void* type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    PyErr_SetObject(static_cast<PyObject*>(type), leniently_decoded(error.what()).ptr());
  }
}

}  // namespace

std::string to_text(const nb::bytes& bytes) {
  return {bytes.c_str(), bytes.size()};
}

std::vector<std::string> to_texts(const std::vector<nb::bytes>& list) {
  std::vector<std::string> texts(list.size());
  std::ranges::transform(list, texts.begin(), to_text);
  return texts;
}

// Once Python exits, it ends a daemon thread here by unwinding its stack, which would abort the process.
WithoutGil::~WithoutGil() {
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    while (true) pause();
  }
}

}  // namespace graven::python

NB_MODULE(_core, module) {  // NOLINT
  using namespace graven::python;
  nb::set_leak_warnings(false);  // Python never frees what a daemon thread holds.
  Py_AtExit(graven::halt_guarded_threads);
  PyObject* error =
      PyErr_NewExceptionWithDoc("graven.Error", "A refused model, file or input.", nullptr, nullptr);
  nb::register_exception_translator(translate_error, error);
  module.attr("Error") = nb::handle(error);
  module.attr("version") = GRAVEN_VERSION;
  bind_tables(module);
  bind_graph(module);
  bind_editing(module);
  bind_control(module);
  bind_lowering(module);
  bind_context(module);
  bind_model(module);
  bind_training(module);
  module.def("as_bfloat16", as_bfloat16);
  module.def("array_at", array_at);
  module.def("compile", compile);
  module.def("link", link_files);
  module.def("run_command_line", run_command_line);
}
