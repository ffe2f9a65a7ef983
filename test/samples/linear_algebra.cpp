#include "opr/linear_algebra.h"

#include "test/support/samples.h"

namespace graven::test {
namespace {

// Some groups have more rows than one block takes, and others none.
Var grouped_matmul(Fixture& f, Var w, bool transpose_b, int64_t rows) {
  const Var x = f.input({rows, w.shape()[transpose_b ? 2 : 1].value()});
  return apply<opr::GroupedMatMul>({.transpose_b = transpose_b},
                                   {x, w, f.input_of(f.random({DType::Int32, {rows, 2}}, 1, 3))});
}

const AddSamples kSamples{
    [](Fixture& f) { return apply<opr::Determinant>({}, {f.input({3, 2, 5, 5})}); },
    [](Fixture& f) { return grouped_matmul(f, f.weight({3, 5, 7}), true, 3); },
    [](Fixture& f) { return grouped_matmul(f, f.input({4, 3, 261}), false, 110); },
    [](Fixture& f) { return grouped_matmul(f, f.weight({3, 1100, 9}), false, 4); },
};

}  // namespace
}  // namespace graven::test
