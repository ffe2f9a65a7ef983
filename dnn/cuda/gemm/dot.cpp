// GEMMs by their definition: for what no library takes, and for what is too small for
// one.
#include "dnn/cuda/gemm/dot.h"
#include "dnn/cuda/common/linear.h"
#include "dnn/cuda/device.h"
#include "dnn/cuda/gemm/family.h"
#include "dnn/cuda/stream.h"

namespace graven::dnn::cuda {
namespace {

KernelPtr dot_products(const Problem& problem) {
  const std::optional<MatMulGeometry> g = as_gemm(problem);
  if (!g || has_rare_integers(problem)) return nullptr;
  DotProducts products{problem.outputs[0].dtype,
                       g->batch,
                       g->m,
                       g->n,
                       g->k,
                       {nullptr, g->a_matrix, g->a.row, g->a.column},
                       {nullptr, g->b_matrix, g->b.column, g->b.row}};
  return make_kernel([products, plan = EpiloguePlan(problem)](const Call& call) mutable {
    products.a.data = call.inputs[0];
    products.b.data = call.inputs[1];
    products.y = call.outputs[0];
    plan.around(call, [&](const Epilogue& epilogue) {
      products.epilogue = epilogue;
      run(queue_of(call), products);
    });
  });
}

KernelPtr tiny_gemm(const Problem& problem) {
  const std::optional<MatMulGeometry> g = as_gemm(problem);
  return g && is_tiny(*g) ? dot_products(problem) : nullptr;
}

KernelPtr other_gemm(const Problem& problem) {
  return is_tiny(as_gemm(problem).value()) ? nullptr : dot_products(problem);
}

}  // namespace

Algorithms dot_algorithms() {
  return concatenate({
      for_operators({"Convolution", "ConvBias", "MatMul"}, {{.name = "dot", .create = tiny_gemm}}),
      {{.op = "MatMul", .name = "direct", .create = other_gemm, .naive = true}},
  });
}

}  // namespace graven::dnn::cuda
