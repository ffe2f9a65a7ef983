#include "dnn/cpu/gemm/select.h"
#include "dnn/cpu/gemm/family.h"
#include "dnn/cpu/gemm/sparse.h"
#include "dnn/cpu/host_device.h"
#include "dnn/geometry.h"

namespace graven::dnn::cpu {
namespace {

bool prefers_unpacked(const MatMulGeometry& g, bool is_b_constant, const CpuProfile::Gemm& gemm) {
  const bool has_long_dots = g.k >= gemm.least_dot_k;
  if (g.n == 1 && has_long_dots) return true;
  if (is_b_constant) return false;
  if (g.b.column != 1 && !has_long_dots) return g.m * g.n <= gemm.most_short_dots;
  // Combining the rows of a large B stores and loads the sums after every few of them.
  const bool combines_wide_rows = g.b.column == 1 && g.n > gemm.most_narrow_n;
  return g.m <= gemm.most_unpacked_m / (combines_wide_rows ? 2 : 1);
}

}  // namespace

bool suits_sparse(const GemmShape& shape, const CpuProfile& profile) {
  const CpuProfile::Gemm& gemm = profile.gemm;
  return has_sparse_gemm() && shape.m >= gemm.least_sparse_m && shape.n >= gemm.least_sparse_n &&
         shape.run() >= gemm.least_sparse_run;
}

MicroKernelKind select_micro_kernel(const GemmShape& shape, const CpuProfile& profile, bool is_rectified) {
  if (shape.m <= profile.gemm.most_gemv_m && shape.n >= profile.gemm.least_gemv_n)
    return MicroKernelKind::Gemv;
  const bool sparse_pays =
      profile.sparse_gemm_time <= profile.gemm.most_sparse_time && suits_sparse(shape, profile);
  return is_rectified && sparse_pays ? MicroKernelKind::Sparse : MicroKernelKind::Tiles;
}

Preference select_matmul(const Problem& problem) {
  if (!problem.is<op::MatMul>()) return {};
  const MatMulGeometry g = with_batch_as_rows(matmul_geometry(problem));
  if (prefers_unpacked(g, problem.is_constant(1), profile_of(problem).gemm)) return {"unpacked"};
  const MicroKernelKind kind =
      select_micro_kernel({g.m, g.n, g.k}, profile_of(problem), problem.has_rectified_input);
  return {std::string(algorithm_name(kind))};
}

}  // namespace graven::dnn::cpu
