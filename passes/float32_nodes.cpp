#include "passes/float32_nodes.h"

#include <algorithm>

#include "dnn/math/elemwise.h"
#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/matmul.h"
#include "opr/normalization.h"
#include "opr/reduce.h"

namespace graven::passes {
namespace {

using enum ElemwiseMode;
using Program = std::vector<schema::Instruction>;

// The elementwise steps of a node, an activation included.
Program steps_of(const Node& node) {
  const auto last = static_cast<uint16_t>(node.inputs.size() - 1);
  if (const auto* param = node.as<opr::Elemwise>()) return {{param->mode, 0, last, last}};
  if (const auto* param = node.as<opr::FusedElemwise>()) return param->program;
  schema::Activation activation;
  if (const auto* param = node.as<opr::MatMul>()) activation = param->activation;
  if (const auto* param = node.as<opr::ConvBias>()) activation = param->activation;
  if (activation.kind() == schema::ActivationKind::Identity) return {};
  return {{dnn::math::mode_of(activation.kind()), 0, 0, 0}};
}

bool has_step(const Node& node, std::initializer_list<ElemwiseMode> modes) {
  return std::ranges::any_of(steps_of(node),
                             [&](const auto& step) { return std::ranges::count(modes, step.mode()) > 0; });
}

// What computes an angle, back to the nearest GEMM. float16 keeps no fraction of a large one.
std::vector<bool> find_angles(const Graph& graph) {
  std::vector<bool> is_angle(graph.nodes().size());
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    const bool passes_angle_on = is_angle[node->id] && !is_gemm(*node);
    if (!passes_angle_on && !has_step(*node, {Sin, Cos, Tan})) continue;
    for (Var input : node->inputs) is_angle[input.node->id] = true;
  }
  return is_angle;
}

bool step_saturates(const schema::Instruction& step) {
  return step.mode() == Sigmoid || step.mode() == Tanh || step.mode() == Erf || step.mode() == Softplus;
}

// Whether results come so close to a limit, such as 0 or 1, that float16 rounds them to it.
bool saturates(const Node& node) {
  if (const auto* param = node.as<opr::Softmax>()) return !param->log;
  return std::ranges::any_of(steps_of(node), step_saturates);
}

// As in x * sigmoid(y).
bool gates_features(const Node& node) {
  const Program steps = steps_of(node);
  const auto gate = std::ranges::find_if(steps, step_saturates);
  return std::ranges::count(gate, steps.end(), Multiply, &schema::Instruction::mode) > 0;
}

// The computed inputs that a node divides by. For one of its own steps, that may be any of them.
Vars divisors_of(const Node& node) {
  Vars divisors;
  for (const schema::Instruction& step : steps_of(node)) {
    if (step.mode() != Divide) continue;
    if (step.b() >= node.inputs.size()) return node.inputs;
    if (!node.inputs[step.b()].node->foldable) divisors.push_back(node.inputs[step.b()]);
  }
  return divisors;
}

// Whether the distance from such a limit decides the result.
bool magnifies(const Node& node) {
  return has_step(node, {Log, Reciprocal, Power, Atanh, Asin, Acos}) || !divisors_of(node).empty();
}

// How much of a result comes from nodes that saturate.
enum class Share : uint8_t { None, Some, All };

Share share_of(const Node& node, const std::vector<Share>& shares) {
  if (saturates(node)) return gates_features(node) ? Share::Some : Share::All;
  Share least = Share::All;
  Share most = Share::None;
  for (Var input : node.inputs) {
    if (!is_float(input.dtype()) || input.node->foldable) continue;
    least = std::min(least, shares[input.node->id]);
    most = std::max(most, shares[input.node->id]);
  }
  if (most == Share::None || node.is<opr::LayerNorm>()) return Share::None;
  // A product of probabilities is a mixture of them. One of gated features is a new layer.
  if (is_gemm(node)) return most == Share::All && node.is<opr::MatMul>() ? Share::Some : Share::None;
  return least == Share::All ? Share::All : Share::Some;
}

// What lies on the way from a node that saturates to one that magnifies.
std::vector<bool> find_magnified(const Graph& graph) {
  std::vector<Share> shares;
  for (const Node& node : graph.nodes()) shares.push_back(share_of(node, shares));
  std::vector<bool> is_magnified(shares.size());
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    is_magnified[node->id] = shares[node->id] != Share::None && (is_magnified[node->id] || magnifies(*node));
    // A Sigmoid that ends a GEMM does not make that GEMM's operands matter more.
    if (!is_magnified[node->id] || (is_gemm(*node) && saturates(*node))) continue;
    for (Var input : node->inputs) is_magnified[input.node->id] = true;
  }
  return is_magnified;
}

// What has gone into a result since the last layer of weights, norm or exponential.
struct Origins {
  bool product = false;  // Of two computed tensors.
  bool sum = false;      // Such a product, or a reduction.
  bool inverse = false;  // Of a sum.
};

Origins origins_of(const Vars& vars, const std::vector<Origins>& known) {
  Origins all;
  for (Var var : vars) {
    const Origins each = is_float(var.dtype()) ? known[var.node->id] : Origins();
    all = {all.product || each.product, all.sum || each.sum, all.inverse || each.inverse};
  }
  return all;
}

// What lies on the way from a product of computed tensors to its division by a sum, as in linear attention.
// Both grow with the sequence, and only their quotient is of a usual size.
std::vector<bool> find_unnormalized(const Graph& graph) {
  std::vector<Origins> origins;
  std::vector<bool> is_unnormalized;
  for (const Node& node : graph.nodes()) {
    Origins own = origins_of(node.inputs, origins);
    own.inverse |= has_step(node, {Reciprocal, Power}) ? own.sum : origins_of(divisors_of(node), origins).sum;
    is_unnormalized.push_back(own.product && own.inverse);
    const bool is_product =
        node.is<opr::MatMul>() && !node.inputs[0].node->foldable && !node.inputs[1].node->foldable;
    const bool ends = is_gemm(node) || node.is<opr::LayerNorm>() || saturates(node) || has_step(node, {Exp});
    if (ends) own = {.product = is_product, .sum = is_product};
    own.product &= !own.inverse;
    own.sum |= node.is<opr::Reduce>();
    origins.push_back(own);
  }
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (!is_unnormalized[node->id]) continue;
    for (Var input : node->inputs) {
      if (origins_of({input}, origins).sum) is_unnormalized[input.node->id] = true;
    }
  }
  return is_unnormalized;
}

}  // namespace

bool is_gemm(const Node& node) {
  return node.type->traits.precision == PrecisionTrait::Gemm;
}

std::vector<bool> find_float32_nodes(const Graph& graph) {
  std::vector<bool> needs_float32 = find_angles(graph);
  const std::vector<bool> is_magnified = find_magnified(graph), is_unnormalized = find_unnormalized(graph);
  for (size_t id = 0; id < needs_float32.size(); ++id)
    needs_float32[id] = needs_float32[id] || is_magnified[id] || is_unnormalized[id];
  return needs_float32;
}

}  // namespace graven::passes
