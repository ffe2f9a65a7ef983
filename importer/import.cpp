#include "importer/import.h"

#include <algorithm>
#include <unordered_set>

#include "base/fork_guard.h"
#include "base/log.h"
#include "base/patterns.h"
#include "importer/converter.h"
#include "importer/inlining.h"
#include "importer/kept_checks.h"
#include "importer/pytorch_program.h"
#include "importer/scope.h"
#include "importer/trainable.h"
#include "opr/source.h"

namespace graven::importer {
namespace {

// Each loop and each If of two ranks may convert its nodes a few times, which multiplies where they nest.
constexpr int64_t kFreeConversions = 100'000, kConversionsPerNode = 300;

constexpr int64_t kVaries = -1;  // In a given shape.

// The model's inputs, with the options applied.
class Inputs {
 public:
  Inputs(const std::vector<OnnxInput>& declared, const Options& options)
      : declared_(declared), options_(options) {
    for (const auto& [name, shape] : options.shapes) {
      if (!is_input(name) && shape.size() == 1 && is_symbol(name)) {
        fixed_.bind(Dim::symbol(name), shape[0]);
      } else {
        require_input(name, shape.size() == 1 ? named_extents() : "");
      }
    }
    for (const auto& [name, value] : options.frozen) require_input(name);
    for (const OnnxInput& input : declared) fix_symbols(input);
  }

  Var make(const OnnxInput& input, Graph& graph, const Scope& scope) {
    const DType dtype = supported(input.dtype);
    if (options_.frozen.contains(input.name)) {
      const Tensor value = narrowed_for_input(input.name, dtype, options_.frozen.at(input.name));
      require(value.dtype() == dtype, "the frozen value is {}, but the model takes {}", value.dtype(), dtype);
      return scope.constant(input.name, value);
    }
    if (const std::optional<Shape> given = given_shape(input.name))
      return opr::input(graph, input.name, dtype, extents_of(input.name, *given));
    if (!input.shape) fail("its rank is not declared; give its shape with --shape");
    return opr::input(graph, input.name, dtype, fixed_(*input.shape));
  }

 private:
  bool is_input(const std::string& name) const {
    return std::ranges::count(declared_, name, &OnnxInput::name) != 0;
  }

  Dims symbols() const {
    Dims extents;
    for (const OnnxInput& input : declared_) {
      if (input.shape) extents.insert(extents.end(), input.shape->begin(), input.shape->end());
    }
    return symbols_in(extents);
  }

  bool is_symbol(const std::string& name) const {
    return !name.empty() && std::ranges::count(symbols(), Dim::symbol(name)) != 0;
  }

  std::string named_extents() const {
    const Dims all = symbols();
    return all.empty() ? "" : fmt::format(", and the variable extents {}", all);
  }

  void require_input(const std::string& name, const std::string& other_names = {}) const {
    if (is_input(name)) return;
    fail("the model has no input named '{}'; it has {}{}", name,
         join(declared_, ", ", [](const OnnxInput& input) { return fmt::format("'{}'", input.name); }),
         other_names);
  }

  std::optional<Shape> given_shape(const std::string& name) const {
    if (options_.frozen.contains(name)) return options_.frozen.at(name).shape();
    if (options_.shapes.contains(name)) return options_.shapes.at(name);
    return std::nullopt;
  }

  static Dims extents_of(const std::string& name, const Shape& given) {
    Dims extents;
    for (const int64_t extent : given)
      extents.push_back(extent == kVaries ? Dim::symbol(fmt::format("{}[{}]", name, extents.size()))
                                          : extent);
    return extents;
  }

  void fix_symbols(const OnnxInput& input) {
    const std::optional<Shape> given = given_shape(input.name);
    if (!given || !input.shape) return;
    bool fits = given->size() == input.shape->size();
    for (size_t axis = 0; fits && axis < given->size(); ++axis) {
      if ((*given)[axis] == kVaries) {
        fits = !(*input.shape)[axis].is_constant();
        continue;
      }
      const Dim declared = fixed_((*input.shape)[axis]);
      fits = may_equal(declared, (*given)[axis]);
      if (!declared.is_constant()) fixed_.bind(declared, (*given)[axis]);
    }
    require(fits, "input '{}' is given the shape {}, but the model takes {}", input.name,
            extents_of(input.name, *given), fixed_(*input.shape));
  }

  const std::vector<OnnxInput>& declared_;
  const Options& options_;
  Substitution fixed_;
};

// The name of a node stands for its first output.
OnnxOutput output_named(const OnnxGraph& graph, const std::string& name) {
  std::vector<std::string> known;
  for (const OnnxInput& input : graph.inputs) known.push_back(input.name);
  for (const auto& [weight, value] : graph.initializers) known.push_back(weight);
  for (const OnnxNode& node : graph.nodes) std::ranges::copy(node.outputs, std::back_inserter(known));
  std::erase(known, "");
  if (std::ranges::count(known, name) == 0) {
    const auto node = std::ranges::find(graph.nodes, name, &OnnxNode::name);
    if (node == graph.nodes.end() || node->outputs.empty())
      fail("the model has no tensor named '{}'; {}", name, most_alike(known, name));
    return {node->outputs[0]};
  }
  const auto declared = std::ranges::find(graph.outputs, name, &OnnxOutput::name);
  return declared == graph.outputs.end() ? OnnxOutput{name} : *declared;
}

OnnxModel read_with_outputs(const std::string& path, const std::vector<std::string>& names) {
  OnnxModel model = read_onnx(path);
  std::vector<OnnxOutput> outputs;
  for (const std::string& name : names) outputs.push_back(output_named(model.graph, name));
  if (names.empty()) {
    // An exporter lists a tensor twice where a function returns it twice, as a recurrent cell does.
    std::unordered_set<std::string> listed;
    for (const OnnxOutput& output : model.graph.outputs)
      if (listed.insert(output.name).second) outputs.push_back(output);
  }
  model.graph.outputs = outputs;
  return model;
}

// Whatever keeps an output from being a tensor becomes a gap.
Vars convert_to_tensors(Scope& scope, const std::vector<OnnxOutput>& outputs) {
  Values values;
  const auto report = [&](const Divergence& divergence) {
    scope.gaps().attempt("If: ", fmt::format("node '{}'", divergence.name),
                         [&] { fail("{}", divergence.description); });
  };
  try {
    values = scope.convert().value_or(Values());
  } catch (const Divergence& divergence) {
    report(divergence);
  } catch (const TooManyDivergences& many) {
    report(many.last);
  }
  Vars tensors;
  for (size_t index = 0; index < values.size(); ++index) {
    scope.gaps().attempt("", fmt::format("output '{}'", outputs[index].name), [&] {
      require(values[index].form == Form{Form::Kind::Tensor}, "only tensors are supported");
      tensors.push_back(values[index].tensor());
    });
  }
  return tensors;
}

}  // namespace

GraphPtr import_onnx(const std::string& path, const Options& options) {
  return import_network(path, options).graph;
}

Network import_network(const std::string& path, const Options& options) {
  if (is_pytorch_program(path)) return import_pytorch_program(path, options);
  const ForkGuard guard;  // Protobuf and the converters fill their static tables on first use.
  const OnnxModel model = read_with_outputs(path, options.outputs);
  require(!model.graph.outputs.empty(), "'{}' has no outputs", path);
  const size_t nodes = with_context([&] { return fmt::format("cannot import '{}'", path); },
                                    [&] { return check_inlining(model); });
  Import import{model, kFreeConversions + kConversionsPerNode * static_cast<int64_t>(nodes)};
  import.trainable = trainable_weights(model.graph, options.trainable);
  const auto graph = std::make_shared<Graph>();
  Target target(*graph);
  Gaps gaps;
  Scope scope(import, target, gaps);
  Inputs inputs(model.graph.inputs, options);
  for (const OnnxInput& input : model.graph.inputs) {
    gaps.attempt("", fmt::format("input '{}'", input.name),
                 [&] { scope.define(input.name, inputs.make(input, *graph, scope)); });
    scope.define_as_failed(input.name);
  }
  const Vars outputs = convert_to_tensors(scope, model.graph.outputs);
  if (!gaps.empty()) fail("cannot import '{}' (opset {}):\n{}", path, model.opset, gaps.report());
  keep_checks(*graph, target.read(), outputs);
  for (size_t index = 0; index < outputs.size(); ++index)
    graph->add_output(options.outputs.empty() ? model.graph.outputs[index].name : options.outputs[index],
                      outputs[index]);
  const Network network{graph, scope.tensors(), model.metadata};
  return options.outputs.empty() ? network : cut(network, options.outputs);
}

Tensor narrowed_for_input(std::string_view name, DType declared, const Tensor& value) {
  if (declared != DType::Float32 || value.dtype() != DType::Float64) return value;
  log::warning(fmt::format("converting input '{}' from float64 to float32", name));
  const std::vector<double> wide = value.to_vector<double>();
  return Tensor::of(value.shape(), std::vector<float>(wide.begin(), wide.end()));
}

}  // namespace graven::importer
