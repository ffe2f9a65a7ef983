#include "opr/gradient.h"

#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/normalization.h"
#include "opr/recurrence.h"
#include "opr/reduce.h"
#include "opr/selection.h"
#include "passes/pipeline.h"
#include "test/support/isolate.h"
#include "test/support/samples.h"

namespace graven::test {
namespace {

Var weighted_sum(Fixture& f, Var y) {
  const Tensor weights = f.random({y.dtype(), to_shape(y.shape()).value()});
  return opr::cast(opr::sum(y * f.constant(weights), all_axes(y.rank())), DType::Float64);
}

// Compares the gradient of each variable, an input of the fixture, with central differences along a random
// direction, before and after the passes.
void check_gradients(Fixture& f, Var loss, const Vars& wrt) {
  constexpr double kStep = 1e-6;
  Vars outputs = opr::grad(loss, wrt);
  outputs.push_back(loss);
  const GraphPtr graph = f.finish(outputs);
  const Tensors gradients = f.run(graph);
  const Tensors optimized = f.run(passes::optimize(graph, {}), "cpu");
  for (size_t index = 0; index < wrt.size(); ++index) {
    INFO("variable " << index);
    Tensor& input = f.inputs[std::ranges::find(graph->inputs(), wrt[index]) - graph->inputs().begin()];
    const Tensor original = input;
    const std::vector<double> direction = f.random(input.desc()).to_vector<double>();
    const auto loss_at = [&](double distance) {
      std::vector<double> values = original.to_vector<double>();
      for (size_t i = 0; i < values.size(); ++i) values[i] += distance * direction[i];
      input = Tensor::of(original.shape(), values);
      return f.run(graph).back().to_vector<double>()[0];
    };
    const double above = loss_at(kStep);
    const double expected = (above - loss_at(-kStep)) / (2 * kStep);
    input = original;
    for (const Tensor& gradient : {gradients[index], optimized[index]}) {
      const std::vector<double> values = gradient.to_vector<double>();
      const double actual = std::inner_product(values.begin(), values.end(), direction.begin(), 0.0);
      CHECK(actual == Approx(expected).epsilon(1e-6).margin(1e-7));
    }
  }
}

void check_gradients(Fixture& f, Var y) {
  check_gradients(f, weighted_sum(f, y), Vars(f.graph->inputs()));
}

// The backward operators of the convolutions are samples too, which makes this a check of every order.
TEST_CASE("the gradient of every sample matches finite differences") {
  // These give a gradient that is by design not the derivative.
  const std::set<std::string_view> exempt{"FakeQuant", "LSQ", "StopGradient", "TQT"};
  const std::set<std::string_view> with_boxes{"DeformablePSROIPooling", "ROIAlign", "ROIPooling"};
  std::set<std::string_view> checked = exempt;
  for (const Sample& sample : samples()) {
    Fixture source(DType::Float64);
    const Node& original = *sample(source).node;
    const std::string_view op = original.type->name;
    const GradientRule* rule = opr::builtin_gradients().find(op);
    if (rule == nullptr || exempt.contains(op) || original.output().dtype() != DType::Float64) continue;
    if (!to_shape(original.output().shape())) continue;
    INFO(op << " with " << original.inputs.size() << " inputs, " << original.param.describe());
    Fixture f(DType::Float64);
    const Node& node = isolate(source, original, f);
    Var loss = weighted_sum(f, node.output());
    for (size_t index = 1; index < rule->outputs; ++index) loss = loss + weighted_sum(f, node.output(index));
    Vars wrt = f.graph->inputs();
    if (wrt.empty()) continue;
    if (with_boxes.contains(op)) wrt.erase(wrt.begin() + 1);
    check_gradients(f, loss, wrt);
    checked.insert(op);
  }
  for (const GradientRule& rule : opr::builtin_gradients().rules) {
    INFO(rule.op);
    CHECK((checked.contains(rule.op) || rule.op == "Cast" || rule.op == "Truncate"));
  }
}

TEST_CASE("every elementwise mode has its gradient") {
  for (ElemwiseMode mode : schema::EnumValuesElemwiseMode()) {
    const ModeSignature expected = signature(mode);
    if (expected.gives_bool || expected.domain == Domain::Bits) continue;
    INFO(EnumNameElemwiseMode(mode));
    using enum ElemwiseMode;
    const bool is_bounded = mode == Asin || mode == Acos || mode == Atanh;
    const double low = is_bounded                                     ? -0.9
                       : mode == Acosh                                ? 1.1
                       : mode == Sqrt || mode == Log || mode == Power ? 0.1
                                                                      : -4;
    Fixture f(DType::Float64);
    Vars operands{f.input({4, 9}, low, is_bounded ? 0.9 : 4)};
    if (expected.arity > 1) operands.push_back(f.input({9}, -2, 2));
    if (expected.arity > 2) operands.push_back(f.input({2, 4, 1}));
    if (mode == Where) operands[0] = opr::elemwise(Less, {operands[0], 0.0});
    check_gradients(f, apply<opr::Elemwise>({.mode = mode}, operands));
  }
}

TEST_CASE("every mode of a reduction, a scatter and a product has its gradient") {
  for (schema::ReduceMode mode : schema::EnumValuesReduceMode()) {
    Fixture f(DType::Float64);
    check_gradients(f, opr::reduce(mode, f.input({2, 3, 4}), {0, 2}));
  }
  for (auto mode : {schema::ScatterMode::Replace, schema::ScatterMode::Min, schema::ScatterMode::Multiply}) {
    Fixture f(DType::Float64);
    const Var repeated = f.constant(Tensor::of<int64_t>({5}, {1, 3, 1, -3, 0}));
    check_gradients(f, apply<opr::ScatterElements>({.mode = mode}, {f.input({4}), repeated, f.input({5})}));
  }
  for (int variant = 0; variant < 8; ++variant) {
    Fixture f(DType::Float64);
    const Var b = f.input((variant & 4) != 0 ? Shape{3, 3} : Shape{4, 1, 3, 3});
    check_gradients(f, opr::matmul(f.input({2, 3, 3}), b,
                                   {.transpose_a = (variant & 1) != 0, .transpose_b = (variant & 2) != 0}));
  }
}

TEST_CASE("running products and multiplying scatters have gradients at zeros too") {
  const Tensor values = Tensor::of<double>({3, 4}, {2, -3, 0.5, 4, 2, 0, 3, -1, 0, 2, 0, 5});
  for (int variant = 0; variant < 4; ++variant) {
    Fixture f(DType::Float64);
    const opr::Cumulative::Param param{
        .axis = 1, .product = true, .exclusive = (variant & 1) != 0, .reverse = (variant & 2) != 0};
    check_gradients(f, apply<opr::Cumulative>(param, {f.input_of(values)}));
  }
  Fixture f(DType::Float64);
  const Var rows = f.constant(Tensor::of<int64_t>({3, 1}, {1, 1, -1}));
  const Var x = f.input_of(Tensor::of<double>({2, 4}, {1, 2, 3, 4, 5, 6, 7, 0}));
  check_gradients(
      f, apply<opr::ScatterND>({.mode = schema::ScatterMode::Multiply}, {x, rows, f.input_of(values)}));
}

TEST_CASE("every option of a recurrence has its gradient") {
  using enum schema::RecurrentCell;
  using Kind = schema::ActivationKind;
  const auto cell = GENERATE(Simple, Gru, GruResetAfter, Lstm);
  const bool reverse = GENERATE(false, true);
  Fixture f(DType::Float64);
  const int64_t columns = 4 * opr::gate_count(cell);
  Vars inputs{f.input({4, 3, columns}), f.input({columns, 4}), f.input({cell == Lstm ? 2 : 1, 3, 4}),
              f.constant(Tensor::of<int64_t>({3}, {2, 4, 1}))};
  if (cell == Lstm || cell == GruResetAfter) inputs.push_back(f.input({cell == Lstm ? 12 : 4}));
  const Var y = apply<opr::Recurrence>({.cell = cell,
                                        .reverse = reverse,
                                        .gate = {Kind::HardSigmoid, 0.3, 0.5},
                                        .candidate = {Kind::Silu, 0, 0},
                                        .clip = 0.9,
                                        .couple_forget = reverse},
                                       inputs);
  check_gradients(f, weighted_sum(f, y) + weighted_sum(f, y.node->output(1)), Vars(f.graph->inputs()));
}

TEST_CASE("a gradient of a convolution differentiates again, twice") {
  Fixture f(DType::Float64);
  const Vars wrt{f.input({2, 2, 6, 5}), f.input({3, 2, 3, 2})};
  Var loss = weighted_sum(f, opr::tanh(opr::convolution(wrt[0], wrt[1], {.strides = {2, 2}})));
  for (int order = 1; order < 3; ++order) {
    const Vars gradients = opr::grad(loss, wrt);
    loss = weighted_sum(f, gradients[0]) + weighted_sum(f, gradients[1]);
  }
  check_gradients(f, loss, wrt);
}

TEST_CASE("an operand that a fused operator reads twice, or through another, counts once") {
  Fixture f(DType::Float64);
  const Var x = f.input({3, 3});
  check_gradients(f, apply<opr::MatMul>({}, {x, x, opr::exp(x), x}));
}

TEST_CASE("gradients follow sizes that depend on data, casts and ties") {
  Fixture f;
  const Var x = f.input_of(Tensor::of<float>({4}, {2, 7, 7, 0}), Dims{Dim::symbol("n")});
  const Var kept = opr::truncate(x, f.input_of(Tensor::of<int64_t>({}, {3})), Dim::symbol("kept"));
  const auto check = [&](Var y, const std::vector<double>& expected) {
    const size_t index = f.graph->outputs().size();
    f.graph->add_output(std::to_string(index), opr::grad(y, {x})[0]);
    CHECK(f.run(f.graph)[index].to_vector<double>() == expected);
  };
  check(opr::sum(opr::cast(kept * kept, DType::Float64), {0}), {4, 14, 14, 0});
  check(opr::mean(x, {0}), {0.25, 0.25, 0.25, 0.25});
  check(opr::reduce(schema::ReduceMode::Max, x, {0}), {0, 1, 0, 0});
  check(opr::reduce(schema::ReduceMode::Product, x, {0}), {0, 0, 0, 98});
  check(opr::sum(x * opr::stop_gradient(x), {0}), {2, 7, 7, 0});
  check(opr::scalar_like(x, 3), {0, 0, 0, 0});
}

TEST_CASE("what cannot be differentiated is named") {
  Fixture f;
  const Var x = f.input({3});
  const Graph::Scope scope(*f.graph, {.names = {"step"}});
  const Var once = opr::grad(opr::sum(opr::softmax(x) * x, {0}), {x})[0];
  CHECK_THROWS_WITH(opr::grad(opr::sum(once, {0}), {x}),
                    "cannot differentiate SoftmaxBackward 'step': it has no gradient rule");
  CHECK_THROWS_WITH(opr::grad(opr::sum(opr::layer_norm({x})[1], {}), {x}),
                    "cannot differentiate LayerNorm 'step': its output 1 has no gradient");
  CHECK_THROWS_WITH(opr::grad(x, {x}), "the loss is float32[3], but must have one element");
}

}  // namespace
}  // namespace graven::test
