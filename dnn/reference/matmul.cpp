#include "schema/matmul.h"

#include "dnn/reference/epilogue.h"

namespace graven::dnn::reference {
namespace {

KernelPtr matmul(const Problem& problem) {
  const MatMulGeometry g = matmul_geometry(problem);
  const Epilogue epilogue(problem, problem.param.as<schema::MatMulParam>().activation);
  return numeric_loops(problem, [=]<class T>(T, const Io& io) {
    const Reader a = io.in<T>(0);
    const Reader b = io.in<T>(1);
    for (int64_t matrix = 0; matrix < g.batch; ++matrix) {
      const int64_t a_start = g.a_matrix(matrix) * g.m * g.k;
      const int64_t b_start = g.b_matrix(matrix) * g.k * g.n;
      for (int64_t i = 0; i < g.m; ++i) {
        for (int64_t j = 0; j < g.n; ++j) {
          T sum = 0;
          for (int64_t k = 0; k < g.k; ++k) {
            sum = multiply_add(a[a_start + i * g.a.row + k * g.a.column],
                               b[b_start + k * g.b.row + j * g.b.column], sum);
          }
          epilogue.store(io, (matrix * g.m + i) * g.n + j, sum);
        }
      }
    }
  });
}

}  // namespace

Algorithms matmul_algorithms() {
  return {row("MatMul", matmul), row("NarrowMatMul", matmul)};
}

}  // namespace graven::dnn::reference
