#include "dnn/cpu/processor.h"
#include "opr/attention.h"
#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/neighborhood.h"
#include "opr/reduce.h"
#include "runtime/context.h"
#include "test/support/algorithms.h"
#include "test/support/allocations.h"

namespace graven::test {
namespace {

const schema::Activation kSilu(schema::ActivationKind::Silu, 0, 0);

struct Separable : Fixture {
  Var layer(Var input, int64_t outputs, int64_t taps, opr::ConvBias::Param param = {}, Var residual = {}) {
    param.format = schema::Format::NHWC;
    param.activation = kSilu;
    if (param.pads_begin.empty()) param.pad_mode = schema::PadMode::SameUpper;
    Vars operands{input, weight({outputs, taps, taps, input.shape()[3].value() / param.groups}),
                  weight({1, 1, 1, outputs})};
    if (residual) operands.push_back(residual);
    return opr::conv_bias(operands, param);
  }

  // How many nodes each step runs. The results must equal those of the nodes run apart.
  std::string steps(const Vars& outputs) {
    const Tensor expected = run(finish(outputs))[0];
    std::set<std::string> seen;
    for_each_cpu([&](const dnn::DevicePtr& device) {
      runtime::Context context(std::make_shared<runtime::Model>(graph, device));
      for (size_t i = 0; i < inputs.size(); ++i) context.set_input(i, inputs[i]);
      std::string lengths;
      context.run([&](const runtime::Step& step, FunctionRef<void()> run_step) {
        lengths += std::to_string(step.wiring->nodes.size());
        run_step();
      });
      CHECK(allocations_in([&] { context.run(); }) == 0);
      check_close({context.share_output(0)}, {expected});
      seen.insert(lengths);
    });
    return join(seen);
  }

  Var planes(const Shape& nchw) { return opr::transpose(input(nchw), {0, 2, 3, 1}); }

  // Tall enough that 20 channels exceed this machine's second-level cache.
  Var x = input({2, dnn::cpu::cache_sizes().level2 / (2 * 51 * 20 * 4) + 2, 51, 2});
};

TEST_CASE_METHOD(Separable, "convolutions around a depthwise one run as one step", "[algorithms]") {
  SECTION("with a residual") {
    CHECK(steps({layer(layer(layer(x, 20, 1), 20, 3, {.groups = 20}), 2, 1, {}, x)}) == "3");
  }
  SECTION("with a stem, a stride and a dilation") {
    const opr::ConvBias::Param strided{
        .strides = {2, 2}, .dilations = {2, 1}, .pads_begin = {7, 0}, .pads_end = {6, 3}, .groups = 20};
    CHECK(steps({layer(layer(x, 20, 2), 20, 3, strided)}) == "2");
  }
  SECTION("from planes") {
    const Var wide = layer(planes({2, 3, x.shape()[1].value(), 51}), 20, 3);
    CHECK(steps({layer(layer(wide, 20, 5, {.groups = 20}), 2, 1, {}, x)}) == "4");
  }
  SECTION("with the mean of the result, which is needed too") {
    const auto gated = [&](Var image) {
      const Var filtered = layer(image, 20, 3, {.groups = 20});
      return filtered * opr::reduce(schema::ReduceMode::Mean, filtered, {1, 2}, true);
    };
    const int64_t lines = x.shape()[1].value();
    switch (GENERATE(0, 1, 2)) {
      case 0: CHECK(steps({gated(input({2, lines, 51, 20}))}) == "21"); break;
      case 1: CHECK(steps({gated(layer(x, 20, 1))}) == "31"); break;
      default: CHECK(steps({gated(layer(planes({2, 3, lines, 51}), 20, 3))}) == "41");
    }
  }
  SECTION("not across a tensor that is needed elsewhere") {
    const Var wide = layer(x, 20, 1);
    CHECK(steps({layer(layer(wide, 20, 2, {.groups = 20}), 3, 1), wide}) == "12");
  }
  SECTION("not across a tensor that is also the residual") {
    const Var wide = layer(x, 20, 1);
    CHECK(steps({layer(wide, 20, 2, {.groups = 20}, wide)}) == "11");
  }
  SECTION("not across a tensor that is the residual of a later node") {
    const Var wide =
        GENERATE(true, false) ? layer(x, 20, 1) : layer(planes({2, 3, x.shape()[1].value(), 51}), 20, 3);
    CHECK_THAT(steps({layer(layer(wide, 20, 3, {.groups = 20}), 20, 1, {}, wide)}),
               Catch::Matchers::Matches("[12]2"));
  }
  SECTION("not across a tensor that is the residual of a later node, in a concatenation") {
    const Var joined = opr::concat({x, input({2, x.shape()[1].value(), 51, 18})}, 3);
    CHECK(steps({layer(joined * input({2, 1, 1, 20}), 20, 1, {}, joined)}) == "12");
  }
}

TEST_CASE_METHOD(Separable, "a pointwise convolution makes its own input", "[algorithms]") {
  const int64_t lines = x.shape()[1].value();
  const Var wide = input({2, lines, 51, 20});
  const auto joined = [&] { return opr::concat({x, wide, x}, 3); };
  SECTION("by joining channels") {
    CHECK(steps({layer(joined(), GENERATE(3, 150), 1)}) == "2");
  }
  SECTION("by joining and scaling them, with a residual") {
    CHECK(steps({layer(joined() * input({2, 1, 1, 24}), 2, 1, {}, x)}) == "3");
  }
  SECTION("from operands that broadcast along other axes") {
    CHECK(steps({layer(input({lines, 1, 20}) - wide, 5, 1)}) == "2");
  }
  SECTION("not where the joined tensor broadcasts") {
    const Var one = input({1, lines, 51, 10});
    CHECK(steps({layer(opr::concat({one, one}, 3) - wide, 5, 1)}) == "12");
  }
  SECTION("not by joining lines") {
    CHECK(steps({layer(opr::concat({wide, wide}, 2), 3, 1)}) == "11");
  }
}

TEST_CASE_METHOD(Separable, "a gate goes into the filter after it", "[algorithms]") {
  const int64_t lines = std::max<int64_t>(x.shape()[1].value(), 100);
  const Var image = input({2, lines, 51, 21});
  const Var gate = input({2, 1, 1, 21});
  const int64_t outputs = GENERATE(5, 70);
  SECTION("from the right") {
    CHECK(steps({layer(image * gate, outputs, 1)}) == "2");
  }
  SECTION("unless it would take the weights out of range") {
    const double size = GENERATE(1e-37, 3e38);
    const Var scaled = input({2, lines, 51, 21}, 0, 4 / size) * input({2, 1, 1, 21}, size / 4, size);
    CHECK(steps({opr::conv_bias({scaled, weight({outputs, 1, 1, 21}, 0, size < 1 ? 0.01 : 9)},
                                {.format = schema::Format::NHWC})}) == "2");
  }
  SECTION("not into weights that it could take out of range") {
    const Var scaled = input({2, lines, 51, 21}, 0, 1e-15) * input({2, 1, 1, 21}, 1e10, 1e15);
    CHECK(steps({opr::conv_bias({scaled, weight({outputs, 1, 1, 21}, 0, 1e30)},
                                {.format = schema::Format::NHWC})}) == "2");
  }
  SECTION("from the left, with a residual") {
    CHECK(steps({layer(gate * image, outputs, 1, {}, input({2, lines, 51, outputs}))}) == "2");
  }
}

TEST_CASE_METHOD(Separable, "a stem reads the planes of its image", "[algorithms]") {
  const int64_t outputs = GENERATE(1, 16, 24, 75);
  SECTION("at stride 1, with a residual") {
    CHECK(steps({layer(planes({2, 4, 5, 14}), outputs, 3, {}, input({2, 5, 14, outputs}))}) == "2");
  }
  SECTION("at stride 2, leaving the last column unread") {
    CHECK(steps({layer(planes({1, 3, 9, 62}), outputs, 3, {.strides = {2, 2}, .pads_begin = {0, 0}})}) ==
          "2");
  }
  SECTION("with windows that lie in the padding") {
    const opr::ConvBias::Param param{
        .strides = {3, 2}, .dilations = {2, 1}, .pads_begin = {9, 20}, .pads_end = {8, 19}};
    CHECK(steps({layer(planes({2, 2, 3, 2}), outputs, 4, param)}) == "2");
  }
  SECTION("unless its lines are short") {
    CHECK(steps({layer(planes({1, 3, 9, 13}), outputs, 3)}) == "11");
  }
}

TEST_CASE_METHOD(Separable, "every fusion rule matches its parts, also where it would not pay",
                 "[algorithms]") {
  const auto [height, width, channels] =
      GENERATE(table<int64_t, int64_t, int64_t>({{1, 1, 2}, {9, 3, 19}, {4, 30, 32}}));
  const Var image = input({2, height, width, channels});
  const auto depthwise = [&, groups = channels](Var input) {
    return layer(input, groups, 3, {.groups = groups});
  };
  const Var filtered = depthwise(layer(image, channels, 3));
  const Var gate = opr::reduce(schema::ReduceMode::Mean, filtered, {1, 2}, true);
  const Var joined = opr::concat({layer(filtered * gate, 5, 1), image}, 3);
  const Var stem = layer(planes({2, 3, height, 20}), channels, 3);
  const Vars outputs{layer(opr::relu(joined), 7, 1), layer(depthwise(stem), 3, 1)};
  const std::set<std::string> ran = check_algorithms(finish(outputs));
  for (const char* rule : {"separable", "stem", "gated", "pointwise"}) CHECK(ran.contains(rule));
}

TEST_CASE_METHOD(Separable, "nodes fuse across the steps of another branch", "[algorithms]") {
  const Var wide = layer(x, 20, 1);
  const Var branch = opr::relu(x);
  SECTION("which then runs first") {
    CHECK(steps({layer(layer(wide, 20, 3, {.groups = 20}), 2, 1, {}, branch)}) == "13");
  }
  SECTION("unless that needs a result which is not written yet") {
    const Var filtered = layer(wide, 20, 3, {.groups = 20});
    const Var early = opr::sigmoid(filtered);
    CHECK(steps({early + opr::reduce(schema::ReduceMode::Mean, filtered, {1, 2}, true)}) == "23");
  }
}

TEST_CASE_METHOD(Separable, "a fusion rule or an algorithm is switched off by its name") {
  const GraphPtr net = finish({layer(layer(x, 20, 1), 20, 3, {.groups = 20})});
  const auto names_without = [&](const std::vector<std::string>& disabled) {
    runtime::Context context(std::make_shared<runtime::Model>(net, dnn::open_device({.disabled = disabled})));
    context.set_input(0, inputs[0]);
    std::vector<std::string_view> names;
    context.run([&](const runtime::Step& step, FunctionRef<void()>) { names.push_back(step.bound->name); });
    return join(names);
  };
  CHECK(names_without({}) == "separable");
  CHECK(names_without({"separable"}) == "gemm, depthwise");
  CHECK(names_without({"separable", "depthwise"}).find("depthwise") == std::string::npos);
  CHECK_REFUSED(names_without({"seperable"}), "no algorithm or fusion rule 'seperable'");
}

TEST_CASE_METHOD(Separable, "few queries read keys and values of 16 bits where they lie", "[algorithms]") {
  const bool keys_first = GENERATE(false, true);
  const int64_t keys = GENERATE(5, 70, 450);
  const int64_t queries = GENERATE(1, 5);
  const auto cache = [&](int64_t size) {
    const Shape shape = keys_first ? Shape{keys, 2, 3, size} : Shape{2, 3, keys, size};
    return opr::cast(input_of(random({DType::Float16, shape})), DType::Float32);
  };
  const Vars operands{input({2, 6, queries, 20}), cache(20), cache(16)};
  opr::Attention::Param param{.layout = schema::AttentionLayout::HeadsFirst, .scale = 0.3};
  param.keys_first = keys_first;
  CHECK(steps({opr::attention(operands, param)}) == "3");
}

TEST_CASE_METHOD(Separable, "patches are summed from a plane for each tap", "[algorithms]") {
  const int64_t stride = GENERATE(1, 2);
  const Var patches = opr::transpose(input({2, 3, 3, 2, 4, 9}), {0, 1, 4, 5, 2, 3});
  schema::PatchesParam param;
  param.window = {3, 2};
  param.strides = {stride, stride};
  CHECK(steps({apply<opr::SlidingWindowTranspose>(param, {patches}, {3 * stride + 3, 8 * stride + 2})}) ==
        "2");
}

}  // namespace
}  // namespace graven::test
