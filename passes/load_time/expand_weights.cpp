#include "passes/load_time/expand_weights.h"

#include <algorithm>
#include <map>

#include "dnn/math/block_geometry.h"
#include "graph/rewriter.h"
#include "opr/block_quantization.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/source.h"
#include "opr/state.h"
#include "passes/load_time/narrow_matmul.h"
#include "runtime/evaluate.h"

namespace graven::passes::load_time {
namespace {

// A narrower matrix would be mostly padding, and has a kernel of its own in float32.
constexpr int64_t kLeastNarrowColumns = 16;

bool widens_weight(const Node& node) {
  return node.is<opr::Cast>() && node.inputs[0].constant() && is_narrow_float(node.inputs[0].dtype()) &&
         is_float(node.output().dtype());
}

bool expands_weight(const Node* node) {
  return widens_weight(*node) || (node->is<opr::BlockQuantizedGather>() && node->foldable);
}

// The CPU's products take a bias per column, and one addend of the result's shape.
bool has_simple_epilogue(const Node& matmul) {
  if (matmul.inputs.size() == 2) return true;
  const Dims& result = matmul.output().shape();
  const Dims& bias = matmul.inputs[2].shape();
  return (!bias.empty() && bias.back() == result.back() && product(bias) == result.back()) ||
         (matmul.inputs.size() == 3 && bias == result);
}

bool appends_to_cache(const GraphPtr& graph) {
  return std::ranges::any_of(live_nodes_with_bodies(*graph), &Node::is<opr::CacheAppend>);
}

class Expander {
 public:
  Expander(const dnn::Device& device, bool decodes) : device_(device), decodes_(decodes) {}

  Replacement visit(Rewriter& rewriter, const Node& node, Vars inputs) {
    if (const std::optional<size_t> input = input_read_as_stored(node)) {
      inputs[*input] = rewriter[node.inputs[*input].node->inputs[0]];
      if (const auto* param = node.as<opr::MatMul>()) return apply<NarrowMatMul>(*param, inputs);
      return rewriter.graph().shallow_copy(node, inputs).output();
    }
    if (!expands_weight(&node) || !is_read_expanded(rewriter, node.output())) return {};
    const Tensor value = expanded(node, inputs);
    return value ? opr::constant(rewriter.graph(), value) : Var();
  }

 private:
  // The input of a product that comes from a Cast, and that its kernel can do without.
  std::optional<size_t> input_read_as_stored(const Node& node) const {
    const auto* matmul = node.as<opr::MatMul>();
    if (matmul == nullptr && !opr::is_block_quantized_product(node)) return {};
    // A GPU widens the weights again for each product of many rows, which pays only where most have few.
    if (matmul != nullptr && !device_.is_host() && !(decodes_ && matmul->transpose_b)) return {};
    const size_t input = matmul != nullptr ? 1 : dnn::kScalesInput;
    const Node& cast = *node.inputs[input].node;
    if (node.output().dtype() != DType::Float32 || !widens_weight(cast)) return {};
    const Var stored = cast.inputs[0];
    const bool takes_it = matmul == nullptr
                              ? stored.dtype() == DType::Float16
                              : !matmul->transpose_a && stored.rank() == 2 && stored.constant().count() > 0 &&
                                    provably_at_most(kLeastNarrowColumns, node.output().shape().back()) &&
                                    has_simple_epilogue(node);
    return takes_it ? std::optional(input) : std::nullopt;
  }

  bool is_read_expanded(const Rewriter& rewriter, Var weight) const {
    const auto reads_as_stored = [&](const Node* reader) {
      const std::optional<size_t> input = input_read_as_stored(*reader);
      return input && reader->inputs[*input] == weight && std::ranges::count(reader->inputs, weight) == 1;
    };
    return std::ranges::count_if(rewriter.readers(weight), reads_as_stored) < rewriter.use_count(weight);
  }

  // Empty if an input is itself computed.
  Tensor expanded(const Node& node, const Vars& inputs) {
    const TensorDesc desc{node.output().dtype(), to_shape(node.output().shape()).value()};
    std::string key = fmt::format("{} {}", desc, node.param.describe());
    for (Var input : inputs) {
      if (!input.constant() && !input.node->is<opr::Iota>()) return {};
      key += fmt::format(" {} {}", input.type(), static_cast<const void*>(input.constant().storage().get()));
    }
    Tensor& known = known_[key];
    if (known) return known;

    struct Counted {
      dnn::MemoryBudget::Claim claim;
      Tensor value;
    };
    const auto counted = std::make_shared<Counted>();
    const std::string form = widens_weight(node) ? fmt::format("{}", inputs[0].dtype()) : "quantised";
    if (device_.is_host())
      counted->claim =
          device_.budget().claim(desc.bytes(), fmt::format("a {} weight as {}", form, desc.dtype));
    if (!evaluator_) evaluator_.emplace();
    Tensors values;
    for (Var input : inputs) values.push_back(evaluator_->run(*input.node, {})[0]);
    counted->value = evaluator_->run(node, values)[0];
    for (const Tensor& value : values) value.storage()->release_pages();
    return known = {desc, std::shared_ptr<const std::byte>(counted, counted->value.data())};
  }

  const dnn::Device& device_;
  bool decodes_;
  std::optional<runtime::Evaluator> evaluator_;
  std::map<std::string, Tensor> known_;  // By what each was computed from.
};

}  // namespace

std::vector<GraphPtr> expand_weights(std::vector<GraphPtr> graphs, const dnn::Device& device) {
  const std::vector<GraphPtr> originals = graphs;  // They keep the storages that the expander knows alive.
  Expander expander(device, std::ranges::any_of(graphs, appends_to_cache));
  const auto expand = [&](Rewriter& rewriter, const Node& node, const Vars& inputs) {
    return expander.visit(rewriter, node, inputs);
  };
  for (GraphPtr& graph : graphs) {
    if (std::ranges::any_of(live_nodes_with_bodies(*graph), expands_weight))
      graph = rewrite_with_bodies(*graph, expand);
  }
  return graphs;
}

}  // namespace graven::passes::load_time
