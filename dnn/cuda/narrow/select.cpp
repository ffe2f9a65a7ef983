#include "dnn/cuda/narrow/family.h"
#include "dnn/cuda/narrow/product.h"
#include "dnn/operators.h"

namespace graven::dnn::cuda {

bool prefers_gemv(const Problem& product) {
  // Widening reads and writes as much as several passes over the narrow weights do.
  constexpr int64_t kMostPassesBesideWidening = 4;
  if (!gemv_epilogue(product)) return false;
  const int64_t passes = ceil_div(as_narrow_product(product)->m, gemv_rows_at_once(product));
  return passes <= (product.is<op::MatMul>() ? 1 : kMostPassesBesideWidening);
}

Preference select_narrow(const Problem& problem) {
  if (!as_narrow_product(problem)) return {};
  if (prefers_gemv(problem)) return {"gemv"};
  return problem.is<op::MatMul>() ? Preference() : Preference{"widened"};
}

}  // namespace graven::dnn::cuda
