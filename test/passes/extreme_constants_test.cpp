// Each graph here would give another result if its arithmetic were regrouped.
#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/normalization.h"
#include "opr/pooling.h"
#include "passes/pipeline.h"
#include "test/support/rewrites.h"

namespace graven::test {
namespace {

constexpr double kRounder = 12582912;

Var product(Fixture& f, double x_size = 1, double w_size = 1) {
  return opr::matmul(f.input({5, 8}, -x_size, x_size), f.weight({8, 4}, -w_size, w_size));
}

Var filled(Fixture& f, const Shape& shape, double value) {
  return f.constant(Tensor::filled({f.dtype, shape}, value));
}

TEST_CASE("only a moderate factor moves into the weights") {
  check_rewrites({
      {"infinity", [](Fixture& f) { return Vars{opr::clip(product(f) * INFINITY, 0, 6)}; },
       "MatMul FusedElemwise"},
      {"weights that would overflow", [](Fixture& f) { return Vars{product(f, 1e-30, 1e30) * 1e30}; },
       "MatMul Multiply"},
      {"weights that would vanish", [](Fixture& f) { return Vars{product(f, 1e30, 1e-30) * 1e-30}; },
       "MatMul Multiply"},
      {"terms that would overflow", [](Fixture& f) { return Vars{opr::tanh(product(f, 1e30) * 1e10)}; },
       "MatMul FusedElemwise"},
      {"a layer scale", [](Fixture& f) { return Vars{product(f, 1, 0.02) * 1e-6}; }, "MatMul"},
      {"channels that have died",
       [](Fixture& f) { return Vars{product(f) * f.constant(Tensor::of<float>({4}, {0, 1e-30F, 300, 1}))}; },
       "MatMul"},
  });
}

TEST_CASE("only a small offset is merged with another") {
  check_rewrites({
      {"rounding a product", [](Fixture& f) { return Vars{(product(f, 9) + kRounder) - kRounder}; },
       "MatMul FusedElemwise"},
      {"rounding with a residual",
       [](Fixture& f) { return Vars{(product(f, 9) + filled(f, {5, 4}, kRounder)) + -kRounder}; },
       "MatMul Add"},
      {"rounding a norm",
       [](Fixture& f) {
         return Vars{(opr::layer_norm({f.input({5, 8})}, {})[0] + filled(f, {8}, kRounder)) +
                     filled(f, {8}, -kRounder)};
       },
       "LayerNorm Add"},
      {"a mean far above the deviation",
       [](Fixture& f) {
         const Var x = f.input({5, 4}, 1.7e9, 1.7e9 + 2000);
         return Vars{opr::batch_norm(
             {x, f.weight({4}), f.weight({4}), filled(f, {4}, 1.7e9), filled(f, {4}, 3e5)})[0]};
       },
       "FusedElemwise"},
  });
}

TEST_CASE("an activation is not recognized in arithmetic that floats do not follow") {
  Var (*const function)(Var) = GENERATE(values<Var (*)(Var)>({
      [](Var x) { return opr::clip((x + kRounder) - kRounder, 0, 6) / 6; },
      [](Var x) { return x * opr::sigmoid((x + kRounder) - kRounder); },
      [](Var x) { return x * opr::sigmoid(x * 0x1p-100 * 0x1p-100 * 0x1p100 * 0x1p100); },
      [](Var x) { return opr::clip((x - 1e7) * 0.3, 0, 1); },
      [](Var x) { return opr::clip(x * 2 - x, 0, 1); },
      [](Var x) { return opr::clip(x + x * 0, 0, 1); },
  }));
  const Tensor values = Tensor::of<float>({5}, {0.4F, 2.7F, -1.2F, 1e7F + 1, INFINITY});
  Fixture f;
  const GraphPtr graph = f.finish({function(f.input_of(values))});
  const Tensor expected = f.run(graph)[0];
  const Tensor actual = f.run(passes::optimize(graph), "cpu")[0];
  check_close({actual}, {expected});
}

TEST_CASE("a window sees the same values after a rewrite") {
  check_rewrites({
      {"an infinite weight meets stored zeros",
       [](Fixture& f) {
         const Var x = f.input({1, 1, 9}, 1, 2);
         const Var padded =
             opr::pad(x, {0, 0, 1}, {0, 0, 1}, schema::BorderMode::Constant, opr::scalar_like(x, 0));
         return Vars{opr::convolution(padded, f.constant(Tensor::of<float>({1, 1, 3}, {INFINITY, 1, 1})))};
       },
       "Pad Convolution"},
      {"an average of the lowest float",
       [](Fixture& f) {
         const Var x =
             f.input_of(Tensor::filled({f.dtype, {1, 4, 6, 6}}, std::numeric_limits<float>::lowest()));
         const Var y = opr::convolution(x, f.weight({2, 4, 1, 1}, 0.001, 0.01));
         return Vars{
             opr::pooling(y, {.mode = schema::PoolingMode::Average, .window = {3, 3}, .strides = {3, 3}})};
       },
       "Transpose Multiply Pooling Convolution Transpose"},
  });
}

TEST_CASE("GELU gives what its formula gives at the ends") {
  check_rewrites({{"gelu",
                   [](Fixture& f) {
                     const Var x =
                         f.input_of(Tensor::of<float>({6}, {-INFINITY, INFINITY, NAN, -1e30F, 1e30F, 1e30F}));
                     return Vars{x * 0.5 * (1 + opr::elemwise(ElemwiseMode::Erf, {x / 1.4142135F}))};
                   },
                   "Gelu"}});
}

}  // namespace
}  // namespace graven::test
