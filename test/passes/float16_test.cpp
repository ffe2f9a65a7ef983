#include "compiler/compile.h"
#include "opr/attention.h"
#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/linear_algebra.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/normalization.h"
#include "opr/reduce.h"
#include "passes/load_time/widen_float16.h"
#include "test/support/catch.h"
#include "test/support/fixture.h"

namespace graven::test {
namespace {

// As "Cast:16 MatMul:16 Cast:32".
std::string widths_of(const Graph& graph) {
  std::vector<std::string> steps;
  for (const Node* node : graph.live_nodes()) {
    if (!node->inputs.empty())
      steps.push_back(fmt::format("{}:{}", node->type->name, 8 * size_of(node->output().dtype())));
  }
  return join(steps, " ");
}

Var product(Fixture& f) {
  return opr::matmul(f.input({4, 8}), f.weight({8, 8}));
}

TEST_CASE("channels are padded to whole vectors if a loop drops the rest") {
  Fixture f;
  const Var image =
      opr::conv_bias({f.input({2, 8, 5, 4}), f.weight({3, 8, 2, 2}), f.weight({1, 3, 1, 1})}, {});
  const Var logits =
      opr::matmul(f.input({4, 16}), f.weight({21, 16}), {.transpose_b = true}) + f.weight({21});
  const Var through_a_gemm = opr::matmul(opr::matmul(f.input({4, 8}), f.weight({8, 5})), f.weight({5, 3}));
  const GraphPtr graph = compiler::optimize(f.finish({image, logits, through_a_gemm}), {.precision = "fp16"});
  Dims channels;
  for (const Node* node : graph->live_nodes()) {
    if (node->type->traits.precision == PrecisionTrait::Gemm)
      channels.push_back(node->output().shape().back());
  }
  CHECK(channels == Dims{8, 24, 5, 3});
  const Tensors results = f.run(graph, "cpu");
  const Tensors expected = f.run(f.graph);
  for (size_t index = 0; index < results.size(); ++index)
    CHECK(relative_error(results[index], expected[index]) < tolerance_for(DType::Float16));
}

TEST_CASE("the float16 pass narrows what is safe, and the CPU widens it again") {
  const std::pair<Var (*)(Fixture&), std::string> cases[] = {
      {[](Fixture& f) { return opr::softmax(product(f) * 0.5); },
       "Cast:16 MatMul:16 Elemwise:16 Softmax:16 Cast:32"},
      {[](Fixture& f) { return opr::elemwise(ElemwiseMode::Cos, {product(f) * 4000}); },
       "MatMul:32 Elemwise:32 Elemwise:32"},
      {[](Fixture& f) {
         const Var mask = f.input({4, 8}, -1e9, -1e9);
         return opr::softmax(apply<opr::MatMul>({}, {f.input({4, 8}, 0, 1e-6), f.weight({8, 8}), mask}));
       },
       "Elemwise:8 Elemwise:32 Elemwise:32 Cast:16 Cast:16 MatMul:16 Softmax:16 Cast:32"},
      {[](Fixture& f) {
         const Var groups = f.input_of(Tensor::of<int64_t>({2, 1}, {1, 0}));
         return apply<opr::GroupedMatMul>({}, {f.input({2, 8}), f.weight({2, 8, 8}), groups});
       },
       "Cast:16 GroupedMatMul:16 Cast:32"},
      {[](Fixture& f) { return opr::relu(f.input({4})); }, "Elemwise:32"},
      {[](Fixture& f) { return opr::exp(product(f) * 8); },
       "Cast:16 MatMul:16 Elemwise:16 Cast:32 Elemwise:32"},
      {[](Fixture& f) { return opr::sum(product(f), {1}); }, "Cast:16 MatMul:16 Cast:32 Reduce:32"},
      {[](Fixture& f) { return product(f) * 1e9; }, "Cast:16 MatMul:16 Cast:32 Elemwise:32"},
      {[](Fixture& f) { return product(f) * 1e-9; }, "Cast:16 MatMul:16 Cast:32 Elemwise:32"},
      {[](Fixture& f) { return opr::matmul(f.input({4, 8}), f.weight({8, 8}, -1e6, 1e6)); }, "MatMul:32"},
      {[](Fixture& f) { return opr::matmul(f.input({4, 8}, 0, 1e9), f.weight({8, 8}, 0, 1e-9)); },
       "MatMul:32"},
      {[](Fixture& f) { return opr::matmul(product(f), f.weight({8, 8}, -1e-9, 1e-9)); },
       "Cast:16 MatMul:16 MatMul:16 Cast:32 Elemwise:32"},
      {[](Fixture& f) {
         const Var x = product(f);
         return opr::relu(apply<opr::MatMul>({}, {x, f.weight({8, 8}, -1e-6, 1e-6), f.weight({8}), x}));
       },
       "Cast:16 MatMul:16 Cast:32 MatMul:16 Cast:32 Elemwise:32 Elemwise:32 Elemwise:32 Cast:16 Elemwise:16 "
       "Cast:32"},
      {[](Fixture& f) {
         const Var x = product(f);
         return opr::relu(x + x * f.weight({8}, 1e-6, 2e-6));
       },
       "Cast:16 MatMul:16 Cast:32 Elemwise:32 Elemwise:32 Cast:16 Elemwise:16 Cast:32"},
      {[](Fixture& f) {
         return apply<opr::MatMul>({}, {f.input({4, 8}), f.weight({8, 8}), f.weight({8}, 0, 1e-9)});
       },
       "Cast:16 MatMul:16 Cast:32"},
  };
  for (const auto& [build, widths] : cases) {
    Fixture f;
    const GraphPtr graph = f.finish({build(f)});
    const GraphPtr narrow = compiler::optimize(graph, {.precision = "fp16", .run_passes = false});
    CHECK(widths_of(*narrow) == widths);
    const GraphPtr wide = passes::load_time::widen_float16({narrow}, *dnn::open_device({}))[0];
    for (const Node* node : wide->live_nodes())
      CHECK((node->output().dtype() != DType::Float16 || node->is<opr::Cast>() || node->output().constant()));
    for (const GraphPtr& each : {narrow, wide}) CHECK(relative_error(f.run(each)[0], f.run(graph)[0]) < 1e-2);
  }
}

TEST_CASE("linear attention sums in float32 until it has divided") {
  Fixture f;
  const auto projected = [&] { return opr::matmul(f.input({64, 8}, 10, 20), f.weight({8, 8}, 0.5, 1)); };
  const Var q = projected(), k = projected(), v = projected();
  const Var sums = opr::matmul(q, opr::matmul(k, v, {.transpose_a = true}));
  const Var total = GENERATE(false, true) ? opr::slice_axis(sums, 1, 7, 1)
                                          : opr::sum(q * opr::sum(k, {0}, true), {1}, true);
  const Var forms[] = {sums / (total + 1e-5), sums * opr::elemwise(ElemwiseMode::Reciprocal, {total}),
                       sums * opr::elemwise(ElemwiseMode::Power, {total, -1.0})};
  const Var mixed = forms[GENERATE(0, 1, 2)];
  const GraphPtr graph = f.finish({opr::matmul(mixed, f.weight({8, 8}))});
  const GraphPtr narrow = compiler::optimize(graph, {.precision = "fp16"});
  CHECK(widths_of(*narrow).ends_with("Cast:16 MatMul:16 Cast:32"));
  CHECK(relative_error(f.run(narrow)[0], f.run(graph)[0]) < 1e-2);
}

TEST_CASE("tiny weights are not enlarged so far that their sum overflows") {
  Fixture f;
  const Var x = opr::matmul(f.input({1, 16}, 1000, 1000), f.weight({16, 1024}, 1, 1));
  const GraphPtr graph = f.finish({opr::matmul(x, f.weight({1024, 4}, 1e-6, 1e-6))});
  const GraphPtr narrow = compiler::optimize(graph, {.precision = "fp16", .run_passes = false});
  CHECK(widths_of(*narrow) == "Cast:16 MatMul:16 MatMul:16 Cast:32 Elemwise:32");
  CHECK(relative_error(f.run(narrow)[0], f.run(graph)[0]) < tolerance_for(DType::Float16));
}

TEST_CASE("what calibration gives no values stays float32") {
  Fixture f;
  const Var x = f.input_of(f.random({DType::Float32, {0, 8}}), Dims{Dim::symbol("n"), 8});
  compiler::CompileOptions options{.precision = "fp16", .run_passes = false};
  options.calibration.samples =
      compiler::Samples{{"empty", [&] { return compiler::Sample::Values{{"", f.inputs[0]}}; }}};
  CHECK(widths_of(*compiler::optimize(f.finish({opr::matmul(x, f.weight({8, 8}))}), options)) == "MatMul:32");
}

TEST_CASE("bfloat16 holds what float16 cannot") {
  Fixture f;
  const Var large = opr::matmul(f.input({4, 8}), f.weight({8, 8}, -1e6, 1e6));
  const GraphPtr graph = f.finish({opr::matmul(large, f.weight({8, 8}, -1e-9, 1e-9))});
  const GraphPtr narrow = compiler::optimize(graph, {.precision = "bf16", .run_passes = false});
  CHECK(widths_of(*narrow) == "Cast:16 MatMul:16 MatMul:16 Cast:32");
  CHECK(relative_error(f.run(narrow)[0], f.run(graph)[0]) < tolerance_for(DType::BFloat16));
}

TEST_CASE("calibration keeps in float32 what would leave the range of float16") {
  Fixture f;
  const Var large = opr::matmul(product(f), f.weight({8, 8}, -6e4, 6e4));
  const Var small = opr::matmul(opr::layer_norm({large})[0], f.weight({8, 8}));
  const GraphPtr graph = f.finish({small, opr::matmul(small, f.weight({8, 8}, -6e4, 6e4))});
  compiler::CompileOptions options{.precision = "fp16", .run_passes = false};
  CHECK(std::isinf(relative_error(f.run(compiler::optimize(graph, options))[0], f.run(graph)[0])));

  options.calibration.samples =
      compiler::Samples{{"one", [&] { return compiler::Sample::Values{{"", f.inputs[0]}}; }}};
  const GraphPtr narrow = compiler::optimize(graph, options);
  CHECK(widths_of(*narrow) ==
        "Cast:16 MatMul:16 Cast:32 MatMul:32 LayerNorm:32 Cast:16 MatMul:16 Cast:32 MatMul:32");
  for (size_t output : {0, 1}) CHECK(relative_error(f.run(narrow)[output], f.run(graph)[output]) < 1e-2);
}

TEST_CASE("what saturates stays float32 on its way to a logarithm or a division") {
  using opr::log, opr::sigmoid, opr::softmax;
  Var (*const function)(Var) = GENERATE(values<Var (*)(Var)>({
      [](Var x) { return log(softmax(x)); },
      [](Var x) { return log(sigmoid(x)); },
      [](Var x) { return log(1 - sigmoid(x * 0.5)); },
      [](Var x) { return log(1 - opr::tanh(x * 0.25)); },
      [](Var x) { return log(opr::clip(softmax(x), 0, 1) + 1e-12); },
      [](Var x) { return log(opr::transpose(opr::reshape(softmax(x), {2, 2}), {1, 0})); },
      [](Var x) { return log(opr::sum(opr::slice_axis(softmax(x), 1, 1, 2), {1})); },
      [](Var x) {
        const Tensor groups = Tensor::of<float>({4, 2}, {1, 0, 0, 1, 0, 1, 1, 0});
        return log(opr::matmul(softmax(x), opr::constant(x.graph(), groups)));
      },
      [](Var x) { return 1 / sigmoid(x); },
      [](Var x) { return sigmoid(x) / softmax(x); },
      [](Var x) { return opr::elemwise(ElemwiseMode::Power, {softmax(x), -0.5}); },
      [](Var x) { return log(opr::elemwise(ElemwiseMode::Softplus, {x})); },
  }));
  Fixture f;
  const Var logits = opr::matmul(f.input_of(Tensor::of<float>({1, 2}, {1, 1})),
                                 f.constant(Tensor::of<float>({2, 4}, {12, -9, 0, 3, 6, -13, -20, 1})));
  const GraphPtr graph = f.finish({function(logits)});
  for (const bool run_passes : {false, true}) {
    const GraphPtr narrow = compiler::optimize(graph, {.precision = "fp16", .run_passes = run_passes});
    INFO(widths_of(*narrow));
    CHECK(relative_error(f.run(narrow)[0], f.run(graph)[0]) < 1e-5);
  }
}

TEST_CASE("a gate or a softmax within a network stays float16 before a later logarithm") {
  Fixture f;
  const Var x = product(f);
  const Var hidden = opr::matmul(x * opr::sigmoid(x * 3), f.weight({8, 8}));
  const GraphPtr graph = f.finish({opr::log(opr::softmax(hidden))});
  CHECK(widths_of(*compiler::optimize(graph, {.precision = "fp16"})) ==
        "Cast:16 MatMul:16 FusedElemwise:16 MatMul:16 Cast:32 Softmax:32 Elemwise:32");
}

TEST_CASE("a row that is wholly masked keeps its value in float16") {
  Fixture f;
  const Tensor lowest = Tensor::filled({DType::Float32, {4}}, -3e38);
  const Var mask = GENERATE(false, true) ? f.input_of(lowest) : f.constant(lowest);
  const GraphPtr graph = f.finish({opr::attention({f.input({1, 4, 3, 1, 8}), mask}, {.scale = 4})});
  CHECK(relative_error(f.run(compiler::optimize(graph, {.precision = "fp16"}))[0], f.run(graph)[0]) < 1e-2);
}

TEST_CASE("widening keeps the rounding of a Cast") {
  Fixture f;
  const GraphPtr graph =
      f.finish({opr::cast(opr::relu(opr::cast(f.input({64}), DType::Float16)), DType::Float32)});
  CHECK(f.run(passes::load_time::widen_float16({graph}, *dnn::open_device({}))[0]) == f.run(graph));
}

}  // namespace
}  // namespace graven::test
