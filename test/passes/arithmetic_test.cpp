#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/pooling.h"
#include "passes/pipeline.h"
#include "test/support/rewrites.h"

namespace graven::test {
namespace {

using enum ElemwiseMode;
using opr::elemwise;

RewriteCase unary(const std::string& name, Var (*function)(Var), const std::string& steps) {
  return {name, [=](Fixture& f) { return Vars{function(f.input({3, 40}, -5, 5))}; }, steps};
}

Var erf(Var x) {
  return elemwise(Erf, {x});
}

TEST_CASE("activations are recognized however they are grouped") {
  check_rewrites({
      unary(
          "silu", [](Var x) { return opr::sigmoid(x) * x; }, "Silu"),
      unary(
          "silu of a product", [](Var x) { return (x * x) * opr::sigmoid(x * x); }, "FusedElemwise"),
      unary(
          "gelu", [](Var x) { return x * (erf(x / 1.4142135F) + 1) * 0.5; }, "Gelu"),
      unary(
          "gelu, halved first", [](Var x) { return (0.5 * x) * (1 + erf(0.70710678 * x)); }, "Gelu"),
      unary(
          "gelu, as a sum", [](Var x) { return 0.5 * x + 0.5 * x * erf(x / 1.4142135F); }, "Gelu"),
      unary(
          "tanh gelu",
          [](Var x) {
            return 0.5 * x * (1 + opr::tanh(0.79788456 * (x + 0.044715 * elemwise(Power, {x, 3}))));
          },
          "GeluTanh"),
      unary(
          "tanh gelu, factored",
          [](Var x) { return 0.5 * x * (1 + opr::tanh(x * 0.79788456 * (1 + 0.044715 * x * x))); },
          "GeluTanh"),
      unary(
          "hard sigmoid", [](Var x) { return opr::clip(x + 3, 0, 6) / 6; }, "HardSigmoid"),
      unary(
          "hard sigmoid, clipped last", [](Var x) { return opr::clip(0.2 * x + 0.5, 0, 1); }, "HardSigmoid"),
      unary(
          "hard swish", [](Var x) { return x * opr::clip(x + 3, 0, 6) / 6; }, "HardSwish"),
      unary(
          "hard swish, gate first", [](Var x) { return x * (opr::clip(x + 3, 0, 6) / 6); }, "HardSwish"),
      unary(
          "nearly gelu", [](Var x) { return x * (erf(x / 1.41) + 1) * 0.5; }, "FusedElemwise"),
      unary(
          "nearly silu", [](Var x) { return x * opr::sigmoid(1.702 * x); }, "FusedElemwise"),
      unary(
          "nearly hard swish", [](Var x) { return x * opr::clip(x + 3, 0, 5) / 6; }, "FusedElemwise"),
  });
}

TEST_CASE("arithmetic is simplified only where the result stays") {
  check_rewrites({
      unary(
          "identities", [](Var x) { return opr::exp(-(-(1 * x / 1 - 0))); }, "Exp"),
      unary(
          "division", [](Var x) { return x / 4; }, "Multiply"),
      unary(
          "division by a denormal", [](Var x) { return x / 1e-40; }, "Divide"),
      unary(
          "square", [](Var x) { return elemwise(Power, {x, 2}); }, "Multiply"),
      unary(
          "relu6", [](Var x) { return elemwise(Min, {elemwise(Max, {x, 0}), 6}); }, "Clip"),
      unary(
          "adding zero changes -0", [](Var x) { return 1 / (x * 0 + 0); }, "FusedElemwise"),
      unary(
          "a wider type and back", [](Var x) { return opr::cast(opr::cast(x, DType::Float64), x.dtype()); },
          ""),
      unary(
          "a narrower type and back", [](Var x) { return opr::cast(opr::cast(x, DType::Int64), x.dtype()); },
          "Cast Cast"),
      unary(
          "a one that adds an axis", [](Var x) { return x * opr::with_rank(opr::scalar_like(x, 1), 3); },
          "Multiply"),
  });
}

TEST_CASE("the gate of Mish keeps its digits at any size") {
  Fixture f;
  const Tensor x = Tensor::of<float>({8}, {-80, -20, -3, -1e-3F, 0, 2, 50, 1e30F});
  const GraphPtr original = f.finish({opr::tanh(elemwise(Softplus, {f.input_of(x)}))});
  const std::vector<double> wanted = f.run(original)[0].to_vector<double>();
  const std::vector<double> got = f.run(passes::optimize(original), "cpu")[0].to_vector<double>();
  for (size_t i = 0; i < got.size(); ++i) CHECK(std::abs(got[i] / wanted[i] - 1) < 1e-5);
}

TEST_CASE("copies are avoided") {
  check_rewrites({
      unary(
          "a needless broadcast",
          [](Var x) { return x + opr::broadcast_to(opr::slice_axis(x, 0, 1, 1), x.shape()); }, "Slice Add"),
      unary(
          "a needed broadcast", [](Var x) { return -opr::broadcast_to(x, {2, 3, 40}); }, "Negate Broadcast"),
      unary(
          "a broadcast behind other nodes",
          [](Var x) {
            const Var row = opr::broadcast_to(opr::slice_axis(x, 0, 1, 1), x.shape());
            return x + opr::cast(elemwise(Less, {row, 0}), x.dtype());
          },
          "Slice Less Cast Add"),
      unary(
          "a transpose that slices divide",
          [](Var x) {
            const Var rows = opr::transpose(opr::reshape(x, {3, 5, 8}), {1, 0, 2});
            return opr::transpose(opr::slice_axis(rows, 0, 3, 2, -2), {1, 0, 2});
          },
          "Slice"),
      unary(
          "a broadcast of matrices",
          [](Var x) {
            return opr::matmul(opr::broadcast_to(x, {4, 3, 40}),
                               opr::filled(x.graph(), x.dtype(), 0.5, {4, 40, 3}));
          },
          "MatMul"),
      unary(
          "one index", [](Var x) { return opr::gather(x, opr::dim_values(x.graph(), {-2}, {}), 1); },
          "Slice"),
      {"indices that repeat a vector",
       [](Fixture& f) {
         const Var x = f.input({6, 5});
         const Var rows = opr::broadcast_to(f.input_of(Tensor::of<int64_t>({4, 1}, {5, 0, -1, 2})), {4, 5});
         const Var columns = opr::broadcast_to(f.input_of(Tensor::of<int64_t>({3}, {4, 4, 1})), {6, 3});
         return Vars{apply<opr::ScatterElements>({.mode = schema::ScatterMode::Add},
                                                 {x, rows, opr::gather_elements(x, rows)}),
                     opr::gather_elements(x, columns, -1)};
       },
       "Gather ScatterND Gather"},
      {"indices that leave out some columns",
       [](Fixture& f) {
         const Var rows = opr::broadcast_to(f.input_of(Tensor::of<int64_t>({2, 1}, {5, 0})), {2, 3});
         return Vars{opr::gather_elements(f.input({6, 5}), rows)};
       },
       "Broadcast GatherElements"},
      unary(
          "one part", [](Var x) { return opr::concat({x, opr::slice_axis(x, 1, 0, 0)}, 1); }, ""),
      unary(
          "transposes that cancel across a reshape",
          [](Var x) { return opr::transpose(opr::reshape(opr::transpose(x, {1, 0}), {5, 8, 3}), {2, 0, 1}); },
          ""),
      unary(
          "transposes that merge across a reshape",
          [](Var x) { return opr::transpose(opr::reshape(opr::transpose(x, {1, 0}), {5, 8, 3}), {2, 1, 0}); },
          "Transpose"),
      unary(
          "a reshape that cuts across axes",
          [](Var x) { return opr::transpose(opr::reshape(opr::transpose(x, {1, 0}), {3, 40}), {1, 0}); },
          "Transpose Transpose"),
      unary(
          "a transposed operand", [](Var x) { return opr::matmul(x, opr::transpose(x, {1, 0})); }, "MatMul"),
  });
}

TEST_CASE("elementwise nodes fuse unless a value is needed outside or would be computed twice") {
  check_rewrites({
      unary(
          "a diamond", [](Var x) { return opr::where(elemwise(Less, {x + 1, 0}), opr::exp(x + 1), x); },
          "FusedElemwise"),
      {"an output inside",
       [](Fixture& f) {
         const Var inner = opr::exp(-f.input({5}));
         return Vars{inner, opr::tanh(inner) * 2};
       },
       "FusedElemwise FusedElemwise"},
      {"a smaller operand",
       [](Fixture& f) {
         const Var row = opr::exp(f.input({5}));
         return Vars{opr::tanh(row * f.input({3, 5}))};
       },
       "Exp FusedElemwise"},
      unary(
          "more than one program holds",
          [](Var x) {
            for (int i = 1; i < 25; ++i) x = opr::tanh(x + 1.0 / i);
            return x;
          },
          "FusedElemwise FusedElemwise"),
  });
}

template <class Read>
RewriteCase padded(const std::string& name, const Dims& amounts, double value, Read read,
                   const std::string& steps) {
  const auto build = [=](Fixture& f) {
    const Var x = f.input({1, 1, 9});
    return Vars{
        read(f, opr::pad(x, amounts, {0, 0, 1}, schema::BorderMode::Constant, opr::scalar_like(x, value)))};
  };
  return {name, build, steps};
}

TEST_CASE("padding folds only where the window would have seen the same zeros") {
  using enum schema::PoolingMode;
  const auto convolve = [](Fixture& f, Var x) {
    return opr::convolution(x, f.weight({1, x.shape()[1].value(), 3}), {.strides = {2}, .pads_end = {1}});
  };
  const auto pool = [](schema::PoolingMode mode, int64_t padding) {
    return [=](Fixture&, Var x) {
      return opr::pooling(x, {.mode = mode, .window = {2}, .pads_begin = {padding}});
    };
  };
  check_rewrites({
      padded("convolution", {0, 0, 4}, 0, convolve, "Convolution"),
      padded("ones", {0, 0, 2}, 1, convolve, "Pad Convolution"),
      padded("batch", {1, 0, 2}, 0, convolve, "Pad Convolution"),
      padded("average", {0, 0, 3}, 0, pool(Average, 1), "Pooling"),
      padded("average of the image", {0, 0, 2}, 0, pool(AverageExcludePadding, 0), "Pooling"),
      padded("average with padding that does not count", {0, 0, 2}, 0, pool(AverageExcludePadding, 1),
             "Pad Pooling"),
      padded("maximum", {0, 0, 2}, 0, pool(Max, 0), "Pad Pooling"),
  });
}

}  // namespace
}  // namespace graven::test
