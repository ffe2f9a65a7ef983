#include "opr/builders.h"
#include "opr/gradient.h"
#include "passes/pipeline.h"
#include "test/support/fixture.h"

namespace graven::test {
namespace {

void check_lowered(Fixture& f, const Vars& outputs, const std::string& from, const std::string& to) {
  const GraphPtr graph = f.finish(outputs);
  const GraphPtr optimized = passes::optimize(graph, {});
  CHECK(operators_of(*optimized).find(from) == std::string::npos);
  CHECK(operators_of(*optimized).find(to) != std::string::npos);
  check_close(f.run(optimized, "cpu"), f.run(graph));
}

// The outputs of one node, then the gradients of its inputs.
Vars with_gradients(Vars outputs) {
  const Vars gradients = backpropagate(opr::builtin_gradients(), outputs, outputs, outputs[0].node->inputs);
  outputs.insert(outputs.end(), gradients.begin(), gradients.end());
  return outputs;
}

TEST_CASE("special convolutions and their gradients become matrix products") {
  Fixture f;
  const schema::ConvolutionParam param{
      .dilations = {2, 1}, .pads_begin = {2, 1}, .pads_end = {2, 0}, .groups = 2};
  const Var x = f.input_of(f.random({f.dtype, {3, 12, 4, 6}}), Dims{Dim::symbol("n"), 12, 4, 6});
  SECTION("deformable") {
    const Var y = opr::deformable_conv(
        {x, f.input({4, 6, 3, 2}), f.input({3, 36, 4, 6}), f.input({3, 18, 4, 6})}, param);
    check_lowered(f, with_gradients({y}), "DeformableConv", "DeformablePatchesBackward");
  }
  SECTION("local") {
    check_lowered(f, with_gradients({opr::local_share({x, f.input({2, 2, 3, 6, 3, 2, 5})}, param)}), "Local",
                  "MatMul");
  }
  SECTION("a flipped filter") {
    const opr::Convolution::Param flipping{.format = GENERATE(schema::Format::NCHW, schema::Format::NHWC),
                                           .mode = schema::ConvolutionMode::Convolution};
    const Shape w = flipping.format == schema::Format::NCHW ? Shape{5, 12, 3, 2} : Shape{5, 3, 2, 6};
    const GraphPtr graph = f.finish(with_gradients({opr::convolution(x, f.input(w), flipping)}));
    const GraphPtr optimized = passes::optimize(graph);
    CHECK(std::ranges::none_of(optimized->nodes(), [](const Node& node) {
      return node.type->name.starts_with("Conv") &&
             node.param.as<schema::ConvolutionParam>().mode == schema::ConvolutionMode::Convolution;
    }));
    check_close(f.run(optimized, "cpu"), f.run(graph));
  }
  SECTION("a filter per sample") {
    check_lowered(f, {opr::batch_conv_bias({x, f.input({3, 4, 6, 3, 2}), f.input({1, 4, 1, 1})}, param)},
                  "Batch", "Conv");
  }
}

TEST_CASE("recurrent stacks and their gradients become recurrences") {
  const bool is_lstm = GENERATE(false, true);
  const bool bidirectional = GENERATE(false, true);
  Fixture f;
  const Var x = f.input_of(f.random({f.dtype, {4, 2, 5}}), Dims{Dim::symbol("t"), Dim::symbol("n"), 5});
  const Var start = f.input({bidirectional ? 4 : 2, 2, 3});
  const Var w = f.weight({is_lstm ? 12 : 3, bidirectional ? 42 : 14});
  const schema::RNNParam param{
      .num_layers = 2, .bidirectional = bidirectional, .bias = bidirectional, .hidden_size = 3};
  Vars outputs = is_lstm ? opr::lstm({x, start, start, w}, param) : opr::rnn({x, start, w}, param);
  outputs.pop_back();
  check_lowered(f, with_gradients(outputs), is_lstm ? "LSTM" : "RNN", "Recurrence");
}

TEST_CASE("a transposed convolution becomes ordinary ones") {
  const auto [x, w, param] = GENERATE(table<Shape, Shape, opr::Convolution::Param>({
      {{2, 5, 7}, {5, 3, 16}, {.strides = {8}, .pads_begin = {4}, .pads_end = {4}}},
      {{1, 5, 9}, {5, 3, 6}, {.strides = {2}, .pads_begin = {7}, .pads_end = {2}}},
      {{2, 4, 1, 6}, {4, 6, 2, 2}, {.strides = {2, 2}}},
      {{2, 4, 5, 6}, {4, 1, 3, 6}, {.strides = {1, 3}, .pads_begin = {1, 0}, .pads_end = {0, 5}}},
      {{1, 3, 2, 3, 4}, {3, 2, 4, 2, 3}, {.strides = {2, 2, 3}, .pads_begin = {1, 0, 1}}},
      {{2, 4, 5, 6}, {4, 3, 3, 3}, {.strides = {2, 2}, .pads_begin = {1, 1}}},
      {{2, 5, 7}, {5, 3, 11}, {.strides = {4}, .pads_begin = {9}, .pads_end = {12}}},
      {{1, 3, 2, 3, 4}, {3, 2, 3, 4, 5}, {.strides = {2, 2, 3}, .pads_end = {2, 0, 1}}},
  }));
  Fixture f;
  Dims open(x.begin(), x.end());
  open.back() = Dim::symbol("width");
  const Var dy = f.input_of(f.random({f.dtype, x}), open);
  check_lowered(f, {opr::convolution_backward_data(f.weight(w), dy, {}, param)}, "BackwardData",
                "Convolution");
}

TEST_CASE("a transposed convolution spreads no infinity to pixels that do not read it") {
  Fixture f;
  const bool is_in_filter = GENERATE(false, true);
  const Tensor infinite = Tensor::of<float>({1, 1, 3}, {1, INFINITY, 2});
  const Var w = is_in_filter ? f.constant(infinite) : f.weight({1, 1, 3});
  const Var x = is_in_filter ? f.input({1, 1, 3}) : f.input_of(infinite);
  const GraphPtr optimized =
      passes::optimize(f.finish({opr::convolution_backward_data(w, x, {}, {.strides = {2}})}));
  check_close(f.run(optimized, "cpu"), f.run(f.graph));
}

TEST_CASE("Convolution3D becomes the general convolution") {
  Fixture f;
  const Var y = apply<opr::Convolution3D>({}, {f.input({1, 2, 3, 4, 5}), f.weight({3, 2, 2, 2, 2})});
  check_lowered(f, {y}, "Convolution3D", "Convolution");
}

}  // namespace
}  // namespace graven::test
