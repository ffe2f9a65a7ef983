// A quantised model spells an activation as floats between Dequantize and Quantize, often several times over.
// All of that depends on one byte, so it has only 256 results.
#include <numeric>
#include <unordered_map>

#include "graph/rewriter.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/quantization.h"
#include "opr/source.h"
#include "passes/passes.h"
#include "runtime/evaluate.h"

namespace graven::passes {
namespace {

constexpr int kBytes = 256;

// A variable of the source graph, as a function of each element of `bytes`.
struct Table {
  Var bytes;
  Var values;  // In a graph of their own.
};

// In the order of their bits, since Gather counts a negative index from the end.
Tensor all_bytes(DType dtype) {
  return Tensor::build({dtype, {kBytes}}, [](void* data) {
    auto* bytes = static_cast<uint8_t*>(data);
    std::iota(bytes, bytes + kBytes, uint8_t{0});
  });
}

bool is_quantized_arithmetic(const Node& node) {
  if (node.is<opr::Elemwise>()) return is_float(node.inputs.back().dtype());
  return node.is<opr::Quantize>() || node.is<opr::Dequantize>() || node.is<opr::QuantizedAdd>();
}

class Tables {
 public:
  // Null unless the node reads only scalars and functions of the same bytes.
  const Table* add(const Node& node) {
    if (node.foldable || !is_quantized_arithmetic(node)) return nullptr;
    Var bytes;
    Vars operands;
    for (Var input : node.inputs) {
      if (input.constant() && input.constant().count() == 1) {
        operands.push_back(
            opr::broadcast_to(opr::constant(*graph_, input.constant().reshaped({})), {kBytes}));
        continue;
      }
      const std::optional<Table> table = table_of(input);
      if (!table || (bytes && bytes != table->bytes) || input.shape() != node.output().shape())
        return nullptr;
      bytes = table->bytes;
      operands.push_back(table->values);
    }
    return &(tables_[node.output().id()] = {bytes, graph_->shallow_copy(node, operands).output()});
  }

  Tensor values_of(const Table& table) { return evaluator_.value_of(table.values); }

 private:
  std::optional<Table> table_of(Var var) const {
    if (const auto known = tables_.find(var.id()); known != tables_.end()) return known->second;
    if (!is_byte(var.dtype())) return std::nullopt;
    return Table{var, opr::constant(*graph_, all_bytes(var.dtype()))};
  }

  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  runtime::Evaluator evaluator_;
  std::unordered_map<size_t, Table> tables_;
};

}  // namespace

GraphPtr tabulate_bytes(const Graph& graph) {
  Tables tables;
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node, const Vars&) -> Replacement {
    const Table* table = tables.add(node);
    if (table == nullptr || !is_byte(node.output().dtype())) return {};
    const bool is_one_step = node.inputs.size() == 1 && node.inputs[0] == table->bytes;
    if (is_one_step) return {};
    return opr::gather(opr::constant(rewriter.graph(), tables.values_of(*table)),
                       opr::cast(rewriter[table->bytes], DType::Int32));
  });
}

}  // namespace graven::passes
