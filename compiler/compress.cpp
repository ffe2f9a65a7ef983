#include "compiler/compress.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/log.h"
#include "compiler/round_weights.h"
#include "graph/rewriter.h"
#include "opr/attention.h"
#include "opr/block_quantization.h"
#include "opr/convolution.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/linear_algebra.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/recurrence.h"
#include "opr/source.h"
#include "opr/spelled_out.h"
#include "passes/passes.h"
#include "passes/transposes.h"
#include "runtime/evaluate.h"

namespace graven::compiler {
namespace {

constexpr int64_t kDefaultBlockSize = 32;
// Smaller weights would save next to nothing.
constexpr int64_t kLeastElements = 1024;
// A table with shorter rows holds exact values, such as coordinates, rather than embeddings.
constexpr int64_t kLeastEmbeddingSize = 32;
// Of the bytes that a weight had.
constexpr double kMostSize = 0.75;

// A node's weight, as a matrix along whose rows the blocks run. The matrices of experts lie one below the
// other.
struct Weight {
  enum class Use : uint8_t { Product, Experts, Lookup, Other };

  Use use;
  size_t input;
  Tensor value;
  bool is_transposed = false;

  Shape matrix_shape() const {
    const int64_t columns = value.shape().end()[is_transposed ? -2 : -1];
    return {value.count() / columns, columns};
  }
};

Tensor as_matrix(const Tensor& value) {
  return value.reshaped({value.shape()[0], value.count() / value.shape()[0]});
}

std::optional<Weight> weight_of(const Node& node) {
  const auto is_weight = [&](size_t input) {
    const Tensor& value = node.inputs[input].constant();
    return value && is_float(value.dtype()) && size_of(value.dtype()) <= 4 && value.shape().size() >= 2 &&
           value.count() >= kLeastElements;
  };
  if (const auto* param = node.as<opr::Gather>()) {
    if (!is_weight(0) || normalize_axis(param->axis, node.inputs[0].rank()) != 0) return {};
    const Tensor table = as_matrix(node.inputs[0].constant());
    if (table.shape()[1] < kLeastEmbeddingSize) return {};
    return Weight{Weight::Use::Lookup, 0, table};
  }
  const auto* matmul = node.as<opr::MatMul>();
  if (matmul != nullptr && !matmul->transpose_a && is_weight(1) && node.inputs[1].rank() == 2)
    return Weight{Weight::Use::Product, 1, node.inputs[1].constant(), !matmul->transpose_b};
  if (const auto* param = node.as<opr::GroupedMatMul>(); param != nullptr && is_weight(1))
    return Weight{Weight::Use::Experts, 1, node.inputs[1].constant(), !param->transpose_b};

  const bool multiplies =
      (node.type->traits.precision == PrecisionTrait::Gemm && !node.is<opr::Attention>()) ||
      node.is<opr::Recurrence>();
  if (!multiplies) return {};
  const size_t input =
      node.is<opr::ConvolutionBackwardData>() || (matmul != nullptr && !is_weight(1)) ? 0 : 1;
  if (!is_weight(input)) return {};
  return Weight{Weight::Use::Other, input, as_matrix(node.inputs[input].constant())};
}

Tensor float32_matrix(const Weight& weight) {
  Graph graph;
  Var matrices = opr::cast(opr::constant(graph, weight.value), DType::Float32);
  if (weight.is_transposed)
    matrices = opr::transpose(matrices, passes::matrix_transposition(matrices.rank()));
  return runtime::Evaluator().value_of(matrices).reshaped(weight.matrix_shape());
}

// In a table of positions, such as the sines of a rotary embedding, each row is close to the one before. The
// model depends on those small differences, which rounding would drown.
bool changes_slowly(const Tensor& table) {
  constexpr double kMostShare = 0.25;  // Of the squared distance between unrelated rows.
  const auto* values = reinterpret_cast<const float*>(table.data());
  const int64_t rows = table.shape()[0], columns = table.shape()[1];
  const auto distance = [&](int64_t a, int64_t b) {
    double sum = 0;
    for (int64_t column = 0; column < columns; ++column)
      sum += std::pow(double{values[a * columns + column]} - values[b * columns + column], 2);
    return sum;
  };
  double near = 0, far = 0;
  for (int64_t row = 0; row + 1 < rows; ++row) {
    near += distance(row, row + 1);
    far += distance(row, (row + rows / 2) % rows);
  }
  return near < kMostShare * far;
}

// The shapes of the tables of tokens that have a product to match, which gives a language model's logits.
std::set<Shape> vocabularies_in(const std::vector<const Node*>& nodes) {
  constexpr int64_t kMostLayerWidening = 4;
  std::set<Shape> tables, products;
  for (const Node* node : nodes) {
    const std::optional<Weight> weight = weight_of(*node);
    if (weight && (weight->use == Weight::Use::Lookup || weight->use == Weight::Use::Product))
      (weight->use == Weight::Use::Lookup ? tables : products).insert(weight->matrix_shape());
  }
  std::erase_if(tables, [&](const Shape& shape) {
    return !products.contains(shape) || shape[0] <= kMostLayerWidening * shape[1];
  });
  return tables;
}

class Compressor {
 public:
  Compressor(const Compression& compression, const std::vector<std::string>& keep_float,
             std::set<Shape> vocabularies)
      : bits_(compression.weights == "int4"   ? 4
              : compression.weights == "int8" ? 8
                                              : 16),
        block_size_(compression.block_size.value_or(kDefaultBlockSize)),
        keep_float_(keep_float),
        vocabularies_(std::move(vocabularies)) {}

  Replacement visit(const Node& node, const Vars& inputs) {
    const std::optional<Weight> weight = weight_of(node);
    if (!weight || is_kept(node) || !shrinks(*weight)) return {};
    const std::optional<RoundedMatrix>& rounded = round(node, *weight);
    if (!rounded) return {};
    losses.push_back({name_in_reports(node), rounded->error});
    return bits_ == 16 ? on_float16(node, inputs, *weight, *rounded)
                       : on_blocks(node, inputs, *weight, *rounded);
  }

  std::vector<NodeLoss> losses;

 private:
  bool is_kept(const Node& node) const {
    return std::ranges::find_first_of(node.origin.names, keep_float_) != node.origin.names.end();
  }

  // Convolutions and recurrences bear 4 bits badly, and would gain no speed from them. An error in the
  // logits reaches the output as it is.
  schema::BlockQuantizedParam format_of(const Weight& weight) const {
    const bool is_sensitive =
        weight.use == Weight::Use::Other || vocabularies_.contains(weight.matrix_shape());
    return {.bits = is_sensitive ? 8 : bits_,
            .block_size = std::min(block_size_, round_up(weight.matrix_shape()[1], opr::kBlockSizeUnit))};
  }

  bool shrinks(const Weight& weight) const {
    constexpr int64_t kBytesBesideCodes = 3;
    const int64_t columns = weight.matrix_shape()[1];
    const schema::BlockQuantizedParam format = format_of(weight);
    const int64_t block_bytes = format.block_size * format.bits / 8 + kBytesBesideCodes;
    const int64_t row_bytes = bits_ == 16 ? 2 * columns : ceil_div(columns, format.block_size) * block_bytes;
    return static_cast<double>(row_bytes) <=
           kMostSize * static_cast<double>(columns * size_of(weight.value.dtype()));
  }

  // Equal matrices are rounded alike whichever way they lie, so a file holds tied embeddings once.
  const std::optional<RoundedMatrix>& round(const Node& node, const Weight& weight) {
    const auto [known, is_new] = rounded_.try_emplace(
        {weight.value.storage().get(), weight.value.shape(), weight.is_transposed, weight.use});
    if (!is_new) return known->second;
    const Tensor matrix = float32_matrix(weight);
    if (weight.use == Weight::Use::Lookup && bits_ < 16 && changes_slowly(matrix)) return known->second;
    known->second = bits_ == 16 ? round_to_float16(matrix)
                                : round_to_blocks(matrix, format_of(weight), weight.value.dtype());
    if (!known->second) {
      log::warning(
          fmt::format("{} keeps its {} weight, which is not finite or is beyond the narrow format's range",
                      describe(node), weight.value.dtype()));
    }
    return known->second;
  }

  static Replacement on_float16(const Node& node, Vars inputs, const Weight& weight,
                                const RoundedMatrix& rounded) {
    Graph& graph = inputs[0].graph();
    Shape shape = inputs[weight.input].constant().shape();
    if (weight.is_transposed) std::swap(shape.end()[-2], shape.back());
    const Var stored = opr::constant(graph, rounded.values.reshaped(shape));
    inputs[weight.input] = weight.use == Weight::Use::Lookup ? stored : opr::cast(stored, DType::Float32);
    if (weight.use == Weight::Use::Lookup)
      return opr::cast(graph.shallow_copy(node, inputs).output(), DType::Float32);
    if (weight.use == Weight::Use::Experts) return apply<opr::GroupedMatMul>({.transpose_b = true}, inputs);
    if (weight.use == Weight::Use::Other) return graph.shallow_copy(node, inputs).outputs();
    opr::MatMul::Param param = *node.as<opr::MatMul>();
    param.transpose_b = true;
    return apply<opr::MatMul>(param, inputs);
  }

  Replacement on_blocks(const Node& node, Vars inputs, const Weight& weight,
                        const RoundedMatrix& rounded) const {
    Graph& graph = inputs[0].graph();
    const opr::BlockQuantizedMatrix w{
        format_of(weight), opr::constant(graph, rounded.values),
        opr::cast(opr::constant(graph, rounded.scales), weight.value.dtype()),
        rounded.zero_points ? opr::constant(graph, rounded.zero_points) : Var()};
    const int64_t columns = weight.matrix_shape()[1];
    if (weight.use == Weight::Use::Lookup)
      return opr::reshape(opr::block_quantized_gather(w, inputs[1], columns), node.output().shape());
    if (weight.use == Weight::Use::Product) {
      const Var y = opr::block_quantized_matmul(inputs[0], w, columns);
      return opr::with_epilogue(y, inputs, node.as<opr::MatMul>()->activation);
    }
    if (weight.use == Weight::Use::Experts) {
      const Var x = opr::reshape(inputs[0], {inputs[0].shape()[0], columns});
      return opr::block_quantized_grouped_matmul(x, w, inputs[2], inputs[1].shape()[0]);
    }
    const Var all_rows = opr::block_quantized_gather(w, opr::iota(graph, w.codes.shape()[0]), columns);
    inputs[weight.input] = opr::reshape(all_rows, inputs[weight.input].shape());
    return graph.shallow_copy(node, inputs).outputs();
  }

  int64_t bits_, block_size_;
  const std::vector<std::string>& keep_float_;
  std::set<Shape> vocabularies_;
  // The source graph keeps these storages alive.
  std::map<std::tuple<const Storage*, Shape, bool, Weight::Use>, std::optional<RoundedMatrix>> rounded_;
};

}  // namespace

void check(const Compression& compression) {
  const auto& [weights, block_size, activations, report] = compression;
  const bool has_blocks = weights == "int8" || weights == "int4";
  require(!weights || has_blocks || weights == "fp16",
          "unknown format of weights '{}'; there are int8, int4 and fp16", weights.value_or(""));
  require(!block_size || has_blocks, "a block size is for weights of int8 or int4");
  opr::check_block_format({.block_size = block_size.value_or(kDefaultBlockSize)});
  require(!activations || activations == "int8" || activations == "fp32",
          "unknown format of activations '{}'; there are int8 and fp32", activations.value_or(""));
}

GraphPtr compress_weights(const Graph& graph, const Compression& compression,
                          const std::vector<std::string>& keep_float) {
  const std::vector<const Node*> nodes = live_nodes_with_bodies(graph);
  for (const std::string& name : keep_float) {
    const auto has_weight = [&](const Node* node) {
      return std::ranges::count(node->origin.names, name) > 0 && weight_of(*node);
    };
    require(std::ranges::any_of(nodes, has_weight),
            "'{}' cannot be kept in float: no node whose weight would be compressed has that name", name);
  }
  Compressor compressor(compression, keep_float, vocabularies_in(nodes));
  const GraphPtr compressed = rewrite_with_bodies(
      graph, [&](Rewriter&, const Node& node, const Vars& inputs) { return compressor.visit(node, inputs); });
  if (compressor.losses.empty())
    log::warning(fmt::format("the model has no weight that {} would shrink", compression.weights.value()));
  std::ranges::stable_sort(compressor.losses, std::greater(), &NodeLoss::error);
  if (compression.report) compression.report(compressor.losses);
  return in_all_bodies(*compressed, &passes::dead_code);
}

void require_use_for_activations(const Compression& compression, const std::vector<GraphPtr>& entry_points) {
  const auto has_blocks = [](const GraphPtr& graph) {
    return std::ranges::any_of(live_nodes_with_bodies(*graph),
                               [](const Node* node) { return opr::is_block_quantized_product(*node); });
  };
  require(compression.activations != "int8" || std::ranges::any_of(entry_points, has_blocks),
          "int8 activations are for products with int8 or int4 weights in blocks, and the model has none");
}

GraphPtr allow_rounded_activations(const Graph& graph, bool may_round) {
  return rewrite_with_bodies(graph, [&](Rewriter&, const Node& node, const Vars& inputs) -> Replacement {
    if (!opr::is_block_quantized_product(node)) return {};
    schema::BlockQuantizedParam param = node.param.as<schema::BlockQuantizedParam>();
    param.may_round_x = may_round;
    return inputs[0].graph().add({node.type, param, inputs, node.dims, {}, node.origin}).output();
  });
}

}  // namespace graven::compiler
