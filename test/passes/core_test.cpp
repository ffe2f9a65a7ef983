#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/normalization.h"
#include "opr/pooling.h"
#include "opr/reduce.h"
#include "opr/sampling.h"
#include "passes/passes.h"
#include "passes/pipeline.h"
#include "test/support/fixture.h"

namespace graven::test {
namespace {

using namespace passes;

struct Image : Fixture {
  Var conv(Var image) {
    return opr::convolution(image, weight({4, 4, 3, 3}), {.pad_mode = schema::PadMode::SameUpper});
  }
  Var batch_norm(Var image) {
    return opr::batch_norm({image, weight({4}), weight({4}), weight({4}), weight({4}, 0.1, 2)})[0];
  }

  // The operators that are left after the passes and constant folding, whose results must not have changed.
  std::string after(const Vars& outputs, std::initializer_list<GraphPtr (*)(const Graph&)> passes) {
    GraphPtr rewritten = finish(outputs);
    for (const auto pass : passes) rewritten = pass(*rewritten);
    rewritten = fold_constants(*rewritten);
    check_close(run(rewritten, "cpu"), run(graph));
    return operators_of(*rewritten);
  }

  Var x = input({2, 4, 5, 4});
};

TEST_CASE_METHOD(Image, "dead_code drops unused nodes and keeps unused inputs") {
  opr::exp(input({3}));
  const GraphPtr cleaned = dead_code(*finish({opr::relu(x)}));
  CHECK((cleaned->nodes().size() == 3 && cleaned->inputs().size() == 2));
  CHECK(run(cleaned) == run(graph));
}

TEST_CASE_METHOD(Image, "common_subexpressions merges equal weights and commuted operands") {
  const Tensor w = random({dtype, {4, 4, 3, 3}});
  const Var a = opr::convolution(x, constant(w));
  const Var b = opr::convolution(x, constant(Tensor::copy_of(w.desc(), w.bytes())));
  const Var c = opr::relu(a);
  CHECK(after({a * c, c * b, a - c, c - b}, {common_subexpressions}) ==
        "Convolution Elemwise Elemwise Elemwise Elemwise");
}

TEST_CASE_METHOD(Image, "fold_constants folds, but does not blow a constant up") {
  SECTION("small") {
    CHECK(after({x + opr::exp(opr::reshape(weight({2, 2}), {4}))}, {}) == "Elemwise");
  }
  SECTION("large") {
    CHECK(after({weight({200, 1}) * weight({200})}, {}) == "Elemwise");
  }
  SECTION("repeated") {
    CHECK(after({opr::concat(Vars(9, weight({1000})), 0)}, {}) == "Concat");
  }
  SECTION("doubled again and again") {
    // What one pass has computed must not raise the limit of the next.
    Var doubled = weight({2});
    for (int step = 0; step < 26; ++step) doubled = opr::concat({doubled, doubled * -1.0}, 0);
    const GraphPtr twice = fold_constants(*fold_constants(*finish({doubled})));
    for (const Node& node : twice->nodes()) CHECK((!node.value || node.value.count() <= 1 << 24));
  }
}

TEST_CASE_METHOD(Image, "BatchNorm and scales fold into the weights") {
  SECTION("convolution") {
    CHECK(after({(batch_norm(conv(x)) - 1) / 4}, {fold_batch_norm, fold_scale}) == "ConvBias");
  }
  SECTION("MatMul") {
    const Var y = opr::matmul(x, weight({3, 4}), {.transpose_b = true});
    CHECK(after({weight({3}) * (y + weight({3}))}, {fold_scale}) == "MatMul");
  }
  SECTION("not with a second reader") {
    const Var y = conv(x);
    CHECK(after({batch_norm(y), y}, {fold_batch_norm, fold_scale}) == "Convolution Elemwise Elemwise");
  }
  SECTION("not along another axis of the same extent") {
    CHECK(after({conv(x) * weight({4})}, {fold_scale}) == "Convolution Elemwise");
  }
  SECTION("not from the wrong side") {
    CHECK(after({2 - conv(x)}, {fold_scale}) == "Convolution Elemwise");
  }
}

TEST_CASE_METHOD(Image, "a gain folds into the weights that read it") {
  const Var gained = opr::relu(x) * 1.7;
  SECTION("of all readers") {
    CHECK(after({conv(gained), opr::matmul(gained, weight({4, 3}))}, {fold_scale}) ==
          "Elemwise Convolution MatMul");
  }
  SECTION("not with another reader") {
    CHECK(after({conv(gained), gained}, {fold_scale}) == "Elemwise Elemwise Convolution");
  }
  SECTION("not into a shared weight") {
    const Var w = weight({4, 3});
    CHECK(after({opr::matmul(gained, w), opr::matmul(x, w)}, {fold_scale}) ==
          "Elemwise Elemwise MatMul MatMul");
  }
  SECTION("not if it shrinks the values") {
    CHECK(after({conv(x * 1e-3)}, {fold_scale}) == "Elemwise Convolution");
  }
}

TEST_CASE_METHOD(Image, "pool_early averages before a pointwise convolution") {
  opr::Pooling::Param average{.mode = schema::PoolingMode::Average, .window = {2, 2}, .strides = {2, 2}};
  Vars operands{x, weight({6, 4, 1, 1}), weight({1, 6, 1, 1})};
  opr::ConvBias::Param param;
  const auto pooled = [&] {
    return after({opr::pooling(opr::conv_bias(operands, param), average)}, {pool_early});
  };
  SECTION("with its bias") {
    CHECK(pooled() == "Elemwise Pooling ConvBias");
  }
  SECTION("unless the two do not commute") {
    switch (GENERATE(range(0, 7))) {
      case 0: average.mode = schema::PoolingMode::Max; break;
      case 1: average.pads_begin = {1, 0}; break;
      case 2: operands[1] = weight({6, 4, 1, 2}); break;
      case 3: operands[2] = weight({1, 6, 5, 1}); break;
      case 4: param.strides = {2, 1}; break;
      case 5: param.pads_end = {0, 1}; break;
      default: param.activation = {schema::ActivationKind::Relu, 0, 0};
    }
    CHECK(pooled() == "ConvBias Pooling");
  }
}

TEST_CASE_METHOD(Image, "pool_early pools the parts of a Concat of channels") {
  const int64_t axis = GENERATE(1, 2);
  const Var joined = opr::concat({x, input({2, 4, 5, 4})}, axis);
  CHECK(after({opr::pooling(joined, {.window = {3, 3}, .strides = {2, 2}, .pads_begin = {1, 0}})},
              {pool_early}) == (axis == 1 ? "Pooling Pooling Concat" : "Concat Pooling"));
}

TEST_CASE_METHOD(Image, "a bias for very many channels is not stored") {
  const auto shifted_product = [&](int64_t channels) {
    return opr::matmul(input({2, 3}), input({3, channels})) + weight({});
  };
  SECTION("and is still added") {
    CHECK(after({shifted_product(opr::kMostFilled + 1)}, {fuse_epilogue}) == "Broadcast Elemwise MatMul");
  }
  SECTION("even for more than memory holds") {
    const Var b = opr::input(*graph, "b", dtype, {4, int64_t{1} << 34});
    const GraphPtr optimized = optimize(finish({opr::matmul(x, b) + weight({})}));
    for (const Node& node : optimized->nodes()) CHECK((!node.value || node.value.count() == 1));
  }
}

TEST_CASE_METHOD(Image, "fuse_epilogue takes bias, residual and activation") {
  SECTION("all three") {
    CHECK(after({opr::clip(x + (conv(x) + weight({4, 1, 1})), 0, 1)}, {fuse_epilogue}) == "ConvBias");
  }
  SECTION("a residual without a bias") {
    CHECK(after({conv(x) + x}, {fuse_epilogue}) == "ConvBias");
  }
  SECTION("nothing after an activation") {
    CHECK(after({opr::relu(conv(x)) + x}, {fuse_epilogue}) == "ConvBias Elemwise");
  }
  SECTION("no residual that broadcasts, either way") {
    const Var narrow = conv(input({1, 4, 5, 4}));
    CHECK(after({conv(x) + input({1, 4, 5, 1}), narrow + x}, {fuse_epilogue}) ==
          "Convolution Convolution Elemwise Elemwise");
  }
  SECTION("an activation after a reshape that nothing else reads") {
    const Var shared = opr::reshape(conv(x), {8, 20});
    CHECK(after({opr::relu(opr::reshape(conv(x), {40, 4})), opr::relu(shared), shared}, {fuse_epilogue}) ==
          "Convolution Reshape ConvBias Reshape Elemwise");
  }
  SECTION("nothing that is also an output") {
    const Var y = conv(x);
    CHECK(after({opr::relu(y), y}, {fuse_epilogue}) == "Convolution Elemwise");
  }
}

TEST_CASE_METHOD(Image, "nhwc transposes only at the edges") {
  const Var a = opr::pooling(conv(x), {.window = {2, 2}});
  const Var gated = a * opr::sigmoid(opr::mean(a, {2, 3}, true)) + weight({4, 1, 1});
  const Var y = conv(opr::softmax(opr::concat({gated, a}, 2), 1));
  CHECK(after({y, opr::sum(a, {2})}, {nhwc, simplify_layout}) ==
        "Transpose Convolution Pooling Reduce Elemwise Elemwise Elemwise Concat Softmax Convolution "
        "Transpose Reduce Transpose Reshape");
}

TEST_CASE_METHOD(Image, "nhwc keeps its layout through a shuffle of the channels") {
  const Var both = opr::concat({conv(x), conv(x)}, 1);
  const auto halve = [&](const Axes& order) {
    const Var mixed = opr::reshape(opr::transpose(opr::reshape(both, {2, 2, 4, 5, 4}), order), both.shape());
    return after({conv(opr::slice_axis(mixed, 1, 0, 4))}, {nhwc, simplify_layout});
  };
  const std::string start = "Transpose Convolution Convolution Concat Reshape Transpose Reshape Slice ";
  SECTION("of the channels alone") {
    CHECK(halve({0, 2, 1, 3, 4}) == start + "Convolution Transpose");
  }
  SECTION("that reaches other samples") {
    CHECK(halve({1, 0, 2, 3, 4}) == start + "Transpose Convolution Transpose");
  }
}

TEST_CASE_METHOD(Image, "nhwc takes its layout up again after a norm") {
  const auto around = [&](Var normalized) {
    const Var padded =
        opr::pad(opr::relu(normalized), {0, 0, 1, 1}, {0, 0, 1, 1}, schema::BorderMode::Reflect);
    return after({conv(padded)}, {nhwc, simplify_layout});
  };
  const std::string start = "Transpose Convolution Transpose ";
  const std::string end = " Transpose Elemwise Pad Convolution Transpose";
  SECTION("of groups") {
    const Var groups = opr::layer_norm({opr::reshape(conv(x), {2, 2, 40})})[0];
    CHECK(around(opr::reshape(groups, x.shape())) == start + "Reshape LayerNorm Reshape" + end);
  }
  SECTION("of each channel") {
    CHECK(around(opr::layer_norm({conv(x)}, {.normalized_axes = 2})[0]) == start + "LayerNorm" + end);
  }
}

TEST_CASE_METHOD(Image, "a norm of transposed tokens leaves no transpose before the MatMul after it") {
  const Var normalized = opr::layer_norm({opr::transpose(input({2, 4, 6}), {0, 2, 1})})[0];
  CHECK(after({opr::matmul(normalized, weight({4, 3}))}, {nhwc, fold_transposes, simplify_layout}) ==
        "Transpose LayerNorm MatMul");
}

TEST_CASE_METHOD(Image, "nhwc leaves tokens as they lie after a MatMul has mixed them") {
  const Var tokens = input({2, 6, 4});
  const Var mixed = opr::transpose(opr::matmul(tokens, weight({6, 6}), {.transpose_a = true}), {0, 2, 1});
  CHECK(after({opr::matmul(tokens + mixed * weight({4}), weight({4, 3}))},
              {nhwc, simplify_layout, fold_constants}) == "MatMul Elemwise Transpose Elemwise MatMul");
}

TEST_CASE_METHOD(Image, "nhwc keeps its layout through a weighted sum of branches") {
  const Var branches = opr::concat({opr::unsqueeze(conv(x), {1}), opr::unsqueeze(conv(x), {1})}, 1);
  const Var mixed = opr::sum(branches * opr::softmax(opr::mean(branches, {3, 4}, true), 1), {1});
  CHECK(after({conv(mixed)}, {nhwc, simplify_layout}) ==
        "Transpose Convolution Reshape Convolution Reshape Concat Reduce Softmax Elemwise Reduce Reshape "
        "Convolution Transpose");
}

TEST_CASE_METHOD(Image, "nhwc keeps tokens that become an image as they lie") {
  const Var image = opr::reshape(opr::transpose(input({2, 20, 4}), {0, 2, 1}), {2, 4, 5, 4});
  const Var resized = apply<opr::Resize>({.axis = 2}, {image}, {9});
  CHECK(after({conv(resized)}, {nhwc, simplify_layout}) == "Reshape Resize Convolution Transpose");
}

TEST_CASE_METHOD(Image, "nhwc transposes an output before it is enlarged") {
  const auto resized = [&](int64_t extent) {
    return apply<opr::Resize>({.axis = 2}, {apply<opr::Resize>({.axis = 3}, {conv(x)}, {extent})}, {extent});
  };
  SECTION("larger") {
    CHECK(after({resized(9)}, {nhwc}) == "Transpose Convolution Transpose Resize Resize");
  }
  SECTION("smaller") {
    CHECK(after({resized(2)}, {nhwc}) == "Transpose Convolution Resize Resize Transpose");
  }
}

TEST_CASE_METHOD(Image, "simplify_layout merges transposes and reshapes") {
  const Var back = opr::transpose(opr::transpose(x, {1, 2, 0, 3}), {2, 0, 1, 3});
  const Var flat = opr::transpose(opr::reshape(opr::reshape(back, {8, 20}), {1, 160}), {1, 0});
  CHECK(after({flat}, {simplify_layout}) == "Reshape");
}

TEST_CASE_METHOD(Image, "any one pass can be left out") {
  const auto named = [&](const char* name, const std::function<Var()>& build) {
    const Graph::Scope scope(*graph, {{name}});
    return build();
  };
  const Var a = named("conv", [&] { return conv(x); });
  const Var b = named("norm", [&] { return batch_norm(a); });
  finish({opr::mean(named("relu", [&] { return opr::relu(b); }), {2, 3})});
  for (const std::string& name : pass_names()) check_close(run(optimize(graph, {name}), "cpu"), run(graph));
  CHECK(operators_of(*optimize(graph, {"nhwc"})) == "ConvBias Reduce");
  CHECK_REFUSED(optimize(graph, {"nchw"}), "there is no pass 'nchw'");

  const GraphPtr optimized = optimize(graph);
  const auto fused = std::ranges::find_if(optimized->nodes(), &Node::is<opr::ConvBias>);
  CHECK(join(fused->origin.names) == "conv, norm, relu");
}

}  // namespace
}  // namespace graven::test
