#include <algorithm>

#include "dnn/cuda/common/floats.h"
#include "dnn/cuda/fused/family.h"
#include "dnn/cuda/fused/gating.h"
#include "dnn/cuda/narrow/product.h"
#include "dnn/geometry.h"
#include "dnn/operators.h"
#include "schema/normalization.h"

namespace graven::dnn::cuda {
namespace {

bool casts_floats(const Problem& problem) {
  return problem.is<op::Cast>() && is_usual_float(problem.inputs[0].dtype) &&
         is_usual_float(problem.outputs[0].dtype);
}

bool normalizes_rows(const Problem& problem) {
  const auto* param = problem.as<op::LayerNorm>();
  return param != nullptr && param->normalized_axes == 1 &&
         std::ranges::all_of(problem.inputs, is_usual_float, &TensorDesc::dtype);
}

// Whether it multiplies input `rows` by a constant for each column.
bool scales_columns(const Problem& problem, size_t rows) {
  const auto* param = problem.as<op::Elemwise>();
  if (param == nullptr || param->mode != schema::ElemwiseMode::Multiply) return false;
  const Shape &y = problem.outputs[0].shape, &factors = problem.inputs[1 - rows].shape;
  return problem.inputs[rows].shape == y && problem.is_constant(1 - rows) && !factors.empty() &&
         factors.back() == y.back() && element_count(factors) == y.back();
}

// [Cast] LayerNorm [Cast] [Multiply], then the products that read it, then perhaps the gating of two.
Match match_after_norm(const Dag& dag) {
  Match match{.nodes = {dag.root()}};
  const auto extend = [&](auto accepts) {
    const std::vector<Dag::Reader> readers = dag.readers(match.nodes.back());
    const bool does = readers.size() == 1 && accepts(dag[readers[0].node], readers[0].input);
    if (does) match.nodes.push_back(readers[0].node);
    return does;
  };
  const auto is_norm = [](const Problem& problem, size_t input) {
    return input == 0 && normalizes_rows(problem);
  };
  const Problem& root = dag[dag.root()];
  const bool widens = casts_floats(root) && root.outputs[0].dtype == DType::Float32;
  if (widens ? !extend(is_norm) : !normalizes_rows(root)) return {};
  const bool has_gamma = dag[match.nodes.back()].inputs.size() > 1;
  extend([](const Problem& problem, size_t) { return casts_floats(problem); });
  if (!has_gamma) extend(scales_columns);

  const std::vector<Dag::Reader> products = dag.readers(match.nodes.back());
  if (products.empty() || products.size() > Gemv::kMostMatrices) return {};
  for (const Dag::Reader& product : products) {
    if (product.input != 0 || !gemv_epilogue(dag[product.node])) return {};
    match.kept.push_back(match.nodes.size());
    match.nodes.push_back(product.node);
  }
  match.kept.pop_back();
  if (products.size() != 2) return match;

  const std::optional<size_t> gating = gating_between(dag, products[0].node, products[1].node);
  if (!gating) return match;
  Match gated{match.nodes};
  gated.nodes.push_back(*gating);
  return dag.can_fuse(gated) ? gated : match;
}

KernelPtr create_after_norm(const Fusion& fusion) {
  GemvOperands operands;
  std::vector<size_t> product_parts;
  size_t first_input = 0;
  for (size_t index = 0; index < fusion.parts.size(); first_input += fusion[index++].inputs.size()) {
    const Problem& part = fusion[index];
    const auto sources = std::span(fusion.sources).subspan(first_input, part.inputs.size());
    if (const auto* norm = part.as<op::LayerNorm>()) {
      operands.norm = {norm->rms ? Gemv::Norm::Kind::Rms : Gemv::Norm::Kind::Centered,
                       static_cast<float>(norm->epsilon)};
      if (part.inputs.size() == 1) continue;
      operands.gamma_input = first_input + 1;
      operands.beta_input = first_input + 2;
    } else if (const std::optional<FloatEpilogue> epilogue = gemv_epilogue(part)) {
      // A bias or z must be in memory before the kernel starts.
      if (std::ranges::any_of(sources.subspan(1), &std::optional<size_t>::has_value)) return nullptr;
      operands.products.push_back({&part, first_input, *epilogue});
      product_parts.push_back(index);
    } else if (!operands.products.empty()) {
      const Gating gating = gating_of(part).value();
      FloatEpilogue& gate =
          operands.products[sources[gating.gate_input] == product_parts[0] ? 0 : 1].epilogue;
      operands.is_gated = true;
      if (gating.activation.kind() == schema::ActivationKind::Identity) continue;
      if (gate.activation.kind() != schema::ActivationKind::Identity) return nullptr;
      gate.activation = gating.activation;
    } else if (part.is<op::Elemwise>()) {
      operands.gamma_input = first_input + (sources[0] ? 1 : 0);
    }
  }
  return make_gemv(operands, fusion.as_problem().inputs);
}

// A block-quantised product has no epilogue of its own.
Match match_epilogue(const Dag& dag) {
  const Problem& product = dag[dag.root()];
  const std::vector<Dag::Reader> readers = dag.readers(dag.root());
  if (!gemv_epilogue(product) || readers.size() != 1 ||
      !epilogue_of(product, dag[readers[0].node], readers[0].input))
    return {};
  return {.nodes = {dag.root(), readers[0].node}};
}

KernelPtr create_with_epilogue(const Fusion& fusion) {
  const Problem& product = fusion[0];
  const auto source = std::ranges::find(fusion.sources, size_t{0}) - fusion.sources.begin();
  const FloatEpilogue epilogue = epilogue_of(product, fusion[1], source - product.inputs.size()).value();
  return make_gemv({.products = {{&product, 0, epilogue}}}, fusion.as_problem().inputs);
}

}  // namespace

FusionRules gemv_rules() {
  FusionRules rules = rooted_at({op::Cast::name, op::LayerNorm::name}, {{.name = "norm_gemv",
                                                                         .match = match_after_norm,
                                                                         .create = create_after_norm,
                                                                         .pays = gemv_pays,
                                                                         .takes_rare_dtypes = true}});
  rules.push_back({.op = op::BlockQuantizedMatMul::name,
                   .name = "gemv_epilogue",
                   .match = match_epilogue,
                   .create = create_with_epilogue,
                   .pays = gemv_pays,
                   .takes_rare_dtypes = true});
  return rules;
}

}  // namespace graven::dnn::cuda
