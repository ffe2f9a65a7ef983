#include "importer/import.h"

#include <algorithm>

#include "importer/converter.h"
#include "opr/source.h"

namespace graven::importer {
namespace {

constexpr int64_t kOldestOpset = 7;
constexpr int64_t kNewestOpset = 26;

// What could not be imported, with equal causes counted together.
class Gaps {
 public:
  void add(const std::string& cause, const std::string& where) {
    const auto known = std::ranges::find(gaps_, cause, &Gap::cause);
    ++(known == gaps_.end() ? gaps_.emplace_back(Gap{cause, where}) : *known).count;
  }

  void refuse_if_any(const std::string& path) const {
    const auto line = [](const Gap& gap) {
      return fmt::format("  {} ({}{})", gap.cause,
                         gap.count > 1 ? fmt::format("{} times, first at ", gap.count) : "at ", gap.first);
    };
    if (!gaps_.empty()) fail("cannot import '{}':\n{}", path, join(gaps_, "\n", line));
  }

 private:
  struct Gap {
    std::string cause, first;
    int count = 0;
  };
  std::vector<Gap> gaps_;
};

class Importer {
 public:
  Importer(const OnnxModel& model, const Options& options) : model_(model), options_(options) {}

  GraphPtr run(const std::string& path) {
    if (model_.opset < kOldestOpset || model_.opset > kNewestOpset) {
      gaps_.add(fmt::format("opset {} is outside {} to {}", model_.opset, kOldestOpset, kNewestOpset),
                "the model");
    }
    add_inputs();
    for (const OnnxNode& node : model_.graph.nodes) add_node(node);
    for (const std::string& name : model_.graph.outputs) {
      attempt("", fmt::format("output '{}'", name), [&] {
        if (const Var var = find(name)) graph_->add_output(name, var);
      });
    }
    gaps_.refuse_if_any(path);
    require(!graph_->outputs().empty(), "'{}' has no outputs", path);
    return graph_;
  }

 private:
  template <class Action>
  void attempt(const std::string& prefix, const std::string& where, Action action) {
    try {
      action();
    } catch (const Error& error) {
      gaps_.add(prefix + error.what(), where);
    }
  }

  void require_input(const std::string& name) const {
    const auto& inputs = model_.graph.inputs;
    if (std::ranges::find(inputs, name, &OnnxInput::name) != inputs.end()) return;
    fail("the model has no input named '{}'; it has {}", name,
         join(inputs, ", ", [](const OnnxInput& input) { return fmt::format("'{}'", input.name); }));
  }

  std::optional<Shape> given_shape(const std::string& name) const {
    if (options_.frozen.contains(name)) return options_.frozen.at(name).shape();
    if (options_.shapes.contains(name)) return options_.shapes.at(name);
    return std::nullopt;
  }

  Substitution fixed_symbols() const {
    Substitution fixed;
    for (const OnnxInput& input : model_.graph.inputs) {
      const std::optional<Shape> given = given_shape(input.name);
      if (!given || !input.shape) continue;
      bool fits = given->size() == input.shape->size();
      for (size_t axis = 0; fits && axis < given->size(); ++axis) {
        const Dim declared = fixed((*input.shape)[axis]);
        fits = may_equal(declared, (*given)[axis]);
        if (!declared.is_constant()) fixed.bind(declared, (*given)[axis]);
      }
      require(fits, "input '{}' is given the shape {}, but the model takes {}", input.name, to_dims(*given),
              fixed(*input.shape));
    }
    return fixed;
  }

  void add_inputs() {
    for (const auto& [name, shape] : options_.shapes) require_input(name);
    for (const auto& [name, value] : options_.frozen) require_input(name);
    Substitution fixed = fixed_symbols();
    for (const OnnxInput& input : model_.graph.inputs) {
      values_[input.name] = {};
      attempt("", fmt::format("input '{}'", input.name),
              [&] { values_[input.name] = make_input(input, fixed); });
    }
  }

  Var make_input(const OnnxInput& input, Substitution& fixed) {
    const DType dtype = supported(input.dtype);
    if (options_.frozen.contains(input.name)) {
      const Tensor& value = options_.frozen.at(input.name);
      require(value.dtype() == dtype, "the frozen value is {}, but the model takes {}", value.dtype(), dtype);
      return make_constant(input.name, value);
    }
    const std::optional<Shape> given = given_shape(input.name);
    require(given || input.shape, "its rank is not declared; give its shape with --shape");
    return opr::input(*graph_, input.name, dtype, given ? to_dims(*given) : fixed(*input.shape));
  }

  Var make_constant(const std::string& name, const Tensor& value) {
    const Graph::Scope scope(*graph_, {.names = {name}});
    return opr::constant(*graph_, value);
  }

  // Empty if its node could not be imported.
  Var find(const std::string& name) {
    if (const auto known = values_.find(name); known != values_.end()) return known->second;
    const auto initializer = model_.graph.initializers.find(name);
    require(initializer != model_.graph.initializers.end(), "nothing defines the value '{}'", name);
    return values_[name] = make_constant(name, supported(initializer->second));
  }

  void convert(const OnnxNode& node) {
    const Converter* converter = node.domain.empty() ? find_converter(node.op_type) : nullptr;
    require(converter != nullptr, "unknown operator");
    Vars inputs;
    for (const std::string& name : node.inputs) {
      inputs.push_back(name.empty() ? Var() : find(name));
      if (!name.empty() && !inputs.back()) return;  // The cause is already reported.
    }
    const Graph::Scope scope(*graph_, {.names = {node.name}});
    NodeContext context(node, std::move(inputs), model_.opset, *graph_, evaluator_);
    const Vars outputs = converter->convert(context);
    context.require_all_attributes_read();
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      if (node.outputs[index].empty()) continue;
      require(index < outputs.size() && outputs[index], "output {} is not supported", index);
      values_[node.outputs[index]] = outputs[index];
    }
  }

  void add_node(const OnnxNode& node) {
    const std::string op = node.domain.empty() ? node.op_type : node.domain + "." + node.op_type;
    attempt(op + ": ", fmt::format("node '{}'", node.name), [&] { convert(node); });
    for (const std::string& name : node.outputs) values_.try_emplace(name);
  }

  const OnnxModel& model_;
  const Options& options_;
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  runtime::Evaluator evaluator_;
  std::unordered_map<std::string, Var> values_;
  Gaps gaps_;
};

}  // namespace

GraphPtr import_onnx(const std::string& path, const Options& options) {
  return Importer(read_onnx(path), options).run(path);
}

}  // namespace graven::importer
