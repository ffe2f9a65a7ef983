// The ONNX importer's parts, and what else an importer that is written in Python needs beside the builder.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/variant.h>

#include "base/fork_guard.h"
#include "base/hash.h"
#include "importer/converter.h"
#include "importer/onnx_signature.h"
#include "importer/pytorch_program.h"
#include "opr/source.h"
#include "python/bindings.h"

namespace graven::python {
namespace {

using Attribute = std::variant<int64_t, double, std::string, std::vector<int64_t>, std::vector<std::string>>;
using Extent = std::variant<int64_t, Dim>;

// One operator of ONNX's newest opset, through the ONNX importer's converter.
Vars add_onnx_operator(Graph& graph, const std::string& op_type,
                       const std::vector<std::optional<Var>>& inputs, size_t outputs,
                       const std::map<std::string, Attribute>& attributes) {
  const ForkGuard guard;
  const importer::Converter* converter = importer::find_converter(op_type);
  require(converter != nullptr, "there is no ONNX operator '{}'", op_type);
  importer::OnnxNode node{.op_type = op_type, .outputs = std::vector<std::string>(outputs, "wanted")};
  for (const auto& [name, attribute] : attributes)
    node.attributes[name] =
        std::visit([](const auto& value) { return importer::Attribute(value); }, attribute);
  Vars operands;
  for (const std::optional<Var>& input : inputs) operands.push_back(input.value_or(Var()));
  importer::Target target(graph);
  importer::NodeContext context(node, std::move(operands), importer::kNewestOpset, target);
  Vars results = converter->convert(context);
  context.require_all_attributes_read();
  require(results.size() >= outputs, "{} has no {} outputs", op_type, outputs);
  results.resize(outputs);
  return results;
}

// An integer scalar as an expression, or else as new symbols.
Extent as_extent(Var scalar, bool is_signed) {
  const ForkGuard guard;
  importer::Target target(scalar.graph());
  const Dim extent = (is_signed ? target.signed_extents(scalar) : target.extents(scalar)).at(0);
  return extent.is_constant() ? Extent(std::in_place_type<int64_t>, extent.value()) : Extent(extent);
}

void require_at_run_time(Var condition, std::string message) {
  const ForkGuard guard;
  importer::Target(condition.graph()).require_at_run_time(condition, std::move(message));
}

// It keeps the array alive, and reads it where it lies.
Var shared_constant(Graph& graph, const Array& array) {
  require(array.device_type() == nb::device::cpu::value, "a constant must be in the host's memory");
  if (array.size() == 0) return opr::constant(graph, copy_of(array));
  const std::shared_ptr<const std::byte> data(std::make_shared<Array>(array),
                                              static_cast<const std::byte*>(array.data()));
  return opr::constant(graph, Tensor(desc_of(array), data));
}

uint64_t checksum_of(const Array& array) {
  require(array.device_type() == nb::device::cpu::value, "it is not in the host's memory");
  return checksum(Bytes(static_cast<const std::byte*>(array.data()), array.nbytes()));
}

Network read_with_pytorch(const std::string& path, const importer::Options& options) {
  const nb::gil_scoped_acquire gil;
  try {
    nb::dict frozen;
    for (const auto& [name, value] : options.frozen) frozen[name.c_str()] = to_numpy(value);
    const nb::object read = nb::module_::import_("graven._editing").attr("read_program_file");
    return copy_of_network(nb::tuple(read(nb::bytes(path.c_str()), options.outputs, options.shapes, frozen)));
  } catch (const nb::python_error& error) {
    fail("{}", nb::str(error.value()).c_str());
  }
}

}  // namespace

void bind_lowering(nb::module_& module) {
  module.def("add_onnx_operator", add_onnx_operator);
  module.def("as_extent", as_extent);
  module.def("require_at_run_time", require_at_run_time);
  module.def("shared_constant", shared_constant);
  module.def("checksum", checksum_of);
  module.def("onnx_signature", [](const nb::bytes& path) {
    const ForkGuard guard;
    return importer::onnx_signature(to_text(path));
  });
  importer::set_program_reader(read_with_pytorch);
}

}  // namespace graven::python
