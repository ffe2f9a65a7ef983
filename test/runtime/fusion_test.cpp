#include "dnn/cpu/processor.h"
#include "opr/convolution.h"
#include "runtime/context.h"
#include "test/support/allocations.h"
#include "test/support/fixture.h"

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
    runtime::Context context(std::make_shared<runtime::Model>(finish(outputs), dnn::open_device({"cpu", 3})));
    context.set_input(0, inputs[0]);
    std::string lengths;
    context.run([&](const runtime::Step& step, FunctionRef<void()> run_step) {
      lengths += std::to_string(step.nodes.size());
      run_step();
    });
    CHECK(allocations_in([&] { context.run(); }) == 0);
    check_close({context.share_output(0)}, {run(graph)[0]});
    return lengths;
  }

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
  SECTION("not across a tensor that is needed elsewhere") {
    const Var wide = layer(x, 20, 1);
    CHECK(steps({layer(layer(wide, 20, 2, {.groups = 20}), 3, 1), wide}) == "12");
  }
  SECTION("not across a tensor that is also the residual") {
    const Var wide = layer(x, 20, 1);
    CHECK(steps({layer(wide, 20, 2, {.groups = 20}, wide)}) == "11");
  }
}

}  // namespace
}  // namespace graven::test
