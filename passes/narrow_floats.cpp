// GEMMs always run in the narrow type. Operators that keep values in range follow when their inputs are
// narrow already, and all others, with what depends on them alone, stay float32: coordinates, masks, sums,
// powers.
#include "passes/narrow_floats.h"

#include <algorithm>
#include <cfloat>
#include <map>

#include "base/elemwise_modes.h"
#include "base/log.h"
#include "graph/rewriter.h"
#include "opr/attention.h"
#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/normalization.h"
#include "opr/reduce.h"
#include "opr/source.h"
#include "passes/float32_nodes.h"
#include "passes/load_time/cast_back.h"
#include "passes/passes.h"

namespace graven::passes {
namespace {

constexpr double smallest_normal_of(DType narrow) {
  return narrow == DType::Float16 ? 0x1p-14 : FLT_MIN;
}

bool is_float32(Var var) {
  return var.dtype() == DType::Float32;
}

bool may_overflow(ElemwiseMode mode, bool has_one_operand) {
  using enum ElemwiseMode;
  return mode == Exp || mode == Expm1 || mode == Power || mode == Reciprocal || mode == Sinh ||
         mode == Cosh || (mode == Multiply && has_one_operand);
}

bool may_overflow(const Node& node) {
  if (const auto* param = node.as<opr::Elemwise>())
    return may_overflow(param->mode, node.inputs[0] == node.inputs.back());
  if (const auto* param = node.as<opr::FusedElemwise>()) {
    return std::ranges::any_of(
        param->program, [](const auto& step) { return may_overflow(step.mode(), step.a() == step.b()); });
  }
  const auto* param = node.as<opr::Reduce>();
  return param != nullptr &&
         (param->mode == schema::ReduceMode::Sum || param->mode == schema::ReduceMode::Product);
}

std::span<const float> floats_of(const Tensor& value) {
  return {reinterpret_cast<const float*>(value.data()), static_cast<size_t>(value.count())};
}

// The largest finite magnitude, if the narrow type cannot hold it.
std::optional<double> beyond_range(const Tensor& value, DType narrow, bool may_vanish) {
  float largest = 0;
  for (float element : floats_of(value)) {
    if (std::isfinite(element)) largest = std::max(largest, std::fabs(element));
  }
  return largest > largest_of(narrow) || (!may_vanish && largest > 0 && largest < smallest_normal_of(narrow))
             ? std::optional(largest)
             : std::nullopt;
}

// Of a convolution or MatMul.
int64_t terms_per_sum(const Node& node, const Tensor& weights) {
  const auto* matmul = node.as<opr::MatMul>();
  const Shape& shape = weights.shape();
  return matmul != nullptr ? shape.end()[matmul->transpose_b ? -1 : -2] : weights.count() / shape[0];
}

// Of a convolution or MatMul without an activation, the size of weights that are all too small for the narrow
// type.
std::optional<double> size_of_tiny_weights(const Node& node, const Vars& inputs, DType narrow) {
  const auto* convolution =
      node.is<opr::Convolution>() ? node.as<opr::Convolution>() : node.as<opr::ConvBias>();
  const auto* matmul = node.as<opr::MatMul>();
  if (convolution == nullptr && matmul == nullptr) return std::nullopt;
  const schema::Activation& activation = matmul != nullptr ? matmul->activation : convolution->activation;
  if (activation.kind() != schema::ActivationKind::Identity || !is_float32(inputs[1]) ||
      !inputs[1].constant())
    return std::nullopt;
  const std::optional<double> size = beyond_range(inputs[1].constant(), narrow, /*may_vanish=*/false);
  if (!size || *size >= smallest_normal_of(narrow) || *size < FLT_MIN) return std::nullopt;
  // Those of a longer sum could not be enlarged enough.
  const auto terms = static_cast<double>(terms_per_sum(node, inputs[1].constant()));
  return terms * smallest_normal_of(narrow) < 1 ? size : std::nullopt;
}

Tensor rounded(const Tensor& value, DType narrow, int exponent = 0) {
  return Tensor::build({narrow, value.shape()}, [&](void* data) {
    const auto fill = [&]<class T>(T* to) {
      const float factor = std::ldexp(1.F, exponent);
      std::ranges::transform(floats_of(value), to,
                             [&](float element) { return convert<T>(element * factor); });
    };
    narrow == DType::Float16 ? fill(static_cast<Half*>(data)) : fill(static_cast<BFloat16*>(data));
  });
}

bool only_scales_and_adds(const Node& node) {
  using enum ElemwiseMode;
  const auto is_linear = [](ElemwiseMode mode) {
    return mode == Add || mode == Subtract || mode == Multiply;
  };
  if (may_overflow(node)) return false;
  if (const auto* param = node.as<opr::Elemwise>()) return is_linear(param->mode);
  const auto* param = node.as<opr::FusedElemwise>();
  return param != nullptr &&
         std::ranges::all_of(param->program, [&](const auto& step) { return is_linear(step.mode()); });
}

// The inputs that are terms of the sum that a node ends in.
Vars terms_of(const Node& node, const Vars& inputs) {
  if (const auto* param = node.as<opr::Elemwise>()) return param->mode == ElemwiseMode::Add ? inputs : Vars();
  const auto* param = node.as<opr::FusedElemwise>();
  if (param == nullptr || param->program.back().mode() != ElemwiseMode::Add) return {};
  Vars terms;
  for (const size_t operand : {param->program.back().a(), param->program.back().b()}) {
    if (operand < inputs.size()) terms.push_back(inputs[operand]);
  }
  return terms;
}

class Narrower {
 public:
  Narrower(const Graph& graph, DType dtype, const VarSet& too_large)
      : dtype_(dtype), too_large_(too_large), needs_float32_(find_float32_nodes(graph)) {}

  Replacement operator()(Rewriter& rewriter, const Node& node, Vars inputs) {
    if (needs_float32_[node.id] || meets_large_values(node)) return {};
    if (node.is<opr::Cast>() && node.output().dtype() == dtype_ && is_narrow_result(inputs[0]))
      return narrowed(inputs[0]);
    // An input that is still float32 may be as huge as the weights are tiny.
    if (const auto size = size_of_tiny_weights(node, inputs, dtype_); size && is_narrow_result(inputs[0]))
      return with_enlarged_weights(node, inputs, *size);
    if (has_tiny_part(node, inputs)) return with_tiny_part(node, inputs);
    if (!should_narrow(node, inputs)) return {};
    // A mask may stand for minus infinity with the lowest float32, and a row of infinities has no softmax.
    if (adds_mask(rewriter, node) && !narrow_.contains(inputs.back().id()))
      inputs.back() = clip_to_range(inputs.back());
    for (Var& input : std::span(inputs).first(inputs.size() - (keeps_mask(node, inputs.back()) ? 1 : 0)))
      input = is_float32(input) ? narrowed(input) : input;
    return load_time::copy_and_cast_back(node, inputs, narrow_);
  }

 private:
  bool is_narrow_result(Var var) const { return narrow_.contains(var.id()) && !var.constant(); }

  // A tiny scale that was folded into the weights comes out again, as a power of two.
  Var with_enlarged_weights(const Node& node, const Vars& inputs, double size) {
    // The weights of a sum add up to under 1, so it stays within the range of its input.
    const int exponent =
        -1 - std::ilogb(size * static_cast<double>(terms_per_sum(node, inputs[1].constant())));
    const Tensor enlarged = rounded(inputs[1].constant(), dtype_, exponent);
    Graph& graph = inputs[0].graph();
    const Var product =
        graph.shallow_copy(node, {narrowed(inputs[0]), opr::constant(graph, enlarged)}).output();
    Var y = opr::cast(product, DType::Float32) * std::ldexp(1.0, -exponent);
    for (Var term : std::span(inputs).subspan(2)) y = y + term;
    return inputs.size() == 4 && is_narrow_result(inputs[3]) ? back_in_range(y) : noted_as_tiny(y);
  }

  // Whether a node that would follow its narrow inputs also reads a constant too small for them, or what such
  // a constant has scaled.
  bool has_tiny_part(const Node& node, const Vars& inputs) const {
    if (!only_scales_and_adds(node) || !is_float32(node.output())) return false;
    const auto is_tiny = [&](Var input) {
      if (!is_float32(input) || !is_weight(input)) return tiny_.contains(input.id());
      return beyond_range(weight_of(input), dtype_, /*may_vanish=*/false).value_or(1) < 1;
    };
    const auto fits = [&](Var input) {
      return is_float32(input) && is_weight(input) && !beyond_range(weight_of(input), dtype_, true);
    };
    return std::ranges::any_of(inputs, is_tiny) && std::ranges::all_of(inputs, [&](Var input) {
             return is_narrow_result(input) || is_tiny(input) || fits(input);
           });
  }

  Var with_tiny_part(const Node& node, const Vars& inputs) {
    const Var y = inputs[0].graph().shallow_copy(node, inputs).output();
    const bool has_residual =
        std::ranges::any_of(terms_of(node, inputs), [&](Var term) { return is_narrow_result(term); });
    return has_residual ? back_in_range(y) : noted_as_tiny(y);
  }

  Var noted_as_tiny(Var y) {
    tiny_.insert(y.id());
    return y;
  }

  // For something tiny that has been added to a narrow residual.
  Var back_in_range(Var sum) {
    const Var narrow = opr::cast(sum, dtype_), y = opr::cast(narrow, DType::Float32);
    narrow_[y.id()] = narrow;
    return y;
  }

  // A mask is left to the rules for masks.
  bool meets_large_values(const Node& node) const {
    const auto is_large = [&](Var var) { return too_large_.contains({node.graph, var.id()}); };
    return std::ranges::any_of(std::span(node.inputs).first(node.inputs.size() - (has_mask(node) ? 1 : 0)),
                               is_large) ||
           std::ranges::any_of(node.outputs(), is_large);
  }

  static bool has_mask(const Node& node) {
    return node.is<opr::Attention>() && opr::Attention::has_bias(node.inputs.size());
  }

  // Only in float32 does a finite mask drown the scores of a query whose keys are all masked.
  bool keeps_mask(const Node& node, Var mask) const {
    if (!has_mask(node)) return false;
    return is_weight(mask) ? beyond_range(weight_of(mask), dtype_, true).has_value()
                           : !narrow_.contains(mask.id());
  }

  static bool adds_mask(const Rewriter& rewriter, const Node& node) {
    return node.is<opr::MatMul>() && node.inputs.size() > 2 && !is_weight(node.inputs.back()) &&
           std::ranges::any_of(rewriter.readers(node.output()), &Node::is<opr::Softmax>);
  }

  Var clip_to_range(Var mask) const {
    constexpr double kShare = 60000.0 / 65504;  // Leaves room for the score that is added.
    const Var is_infinite = opr::elemwise(ElemwiseMode::Equal, {mask, -INFINITY});
    return opr::where(is_infinite, mask, opr::clip(mask, -kShare * largest_of(dtype_), largest_of(dtype_)));
  }

  bool should_narrow(const Node& node, const Vars& inputs) const {
    const auto is_narrow = [&](Var input) { return is_narrow_result(input); };
    const auto is_ready = [&](Var input) {
      return !is_float32(input) || is_narrow(input) || is_weight(input);
    };
    const bool follows = node.type->traits.precision == PrecisionTrait::OfInputs &&
                         std::ranges::any_of(inputs, is_narrow) && std::ranges::all_of(inputs, is_ready) &&
                         !may_overflow(node);
    if (!follows && !(is_gemm(node) && is_float32(inputs[0]))) return false;
    for (size_t index = 0; index < inputs.size() - (has_mask(node) ? 1 : 0); ++index) {
      const Var input = inputs[index];
      const bool is_bias = index >= 2 && (!follows || node.is<opr::LayerNorm>());
      if (!is_float32(input) || !is_weight(input)) continue;
      if (const auto size = beyond_range(weight_of(input), dtype_, is_bias)) {
        log::warning(fmt::format("{} stays float32: {} cannot hold its constant of size {:g}", describe(node),
                                 dtype_, *size));
        return false;
      }
    }
    return true;
  }

  // A constant, perhaps under another shape or repeated.
  static const Tensor& weight_of(Var var) {
    while (var.node->type->role == Role::View || var.node->is<opr::Broadcast>()) var = var.node->inputs[0];
    return var.constant();
  }
  static bool is_weight(Var var) { return static_cast<bool>(weight_of(var)); }

  Var narrowed(Var var) {
    if (const auto found = narrow_.find(var.id()); found != narrow_.end()) return found->second;
    if (var.node->is<opr::Cast>() && var.node->inputs[0].dtype() == dtype_) return var.node->inputs[0];
    // A transpose then moves half as many bytes.
    if (!is_weight(var) && !var.node->is<opr::Transpose>()) return opr::cast(var, dtype_);
    if (!var.constant()) return var.graph().shallow_copy(*var.node, {narrowed(var.node->inputs[0])}).output();
    return narrow_[var.id()] = opr::constant(var.graph(), rounded(var.constant(), dtype_));
  }

  DType dtype_;
  const VarSet& too_large_;
  std::vector<bool> needs_float32_;
  std::set<size_t> tiny_;         // Float32 variables that a tiny constant has scaled.
  std::map<size_t, Var> narrow_;  // By the id of the float32 variable that each stands for.
};

}  // namespace

GraphPtr narrow_floats(const Graph& graph, DType narrow, const VarSet& too_large) {
  std::map<const Graph*, Narrower> narrowers;  // By the graph that each builds.
  const GraphPtr narrowed =
      rewrite_with_bodies(graph, [&](Rewriter& rewriter, const Node& node, const Vars& inputs) {
        return narrowers.try_emplace(&rewriter.graph(), *node.graph, narrow, too_large)
            .first->second(rewriter, node, inputs);
      });
  return in_all_bodies(*narrowed, &dead_code);
}

}  // namespace graven::passes
