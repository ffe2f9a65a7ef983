#include "opr/layout.h"
#include "opr/movement.h"
#include "runtime/context.h"
#include "test/cuda/cases.h"

namespace graven::test::cuda {
namespace {

TEST_CASE("each convolution of ours reads a slice and writes into a concat in place", "[cuda]") {
  SKIP_WITHOUT_GPU();
  static constexpr int64_t kChannels = 40;
  const auto [name, dtype, taps, groups] = GENERATE(table<std::string, DType, int64_t, int64_t>({
      {"gemm_64x64", DType::Float16, 1, 1},
      {"gemm_ping_pong", DType::Float16, 3, 1},
      {"mma_64x32", DType::Float32, 3, 1},
      {"mma_128x64", DType::BFloat16, 1, 5},
      {"halo", DType::Float16, 3, 10},
      {"halo", DType::Float32, 3, 1},
      {"depthwise_medium", DType::Float32, 3, kChannels},
      {"depthwise_planar", DType::Float16, 4, kChannels},
      {"depthwise_strips", DType::Float16, 3, kChannels},
      {"depthwise_mma", DType::Float16, 5, kChannels},
  }));
  INFO(name);
  if (name.starts_with("gemm") && !has_warpgroups()) return;

  Fixture f(dtype);
  const Var x = f.input({3, 11, 9, 2 * kChannels + 8});
  const auto layer = [&, taps = taps, groups = groups](Var image) {
    return opr::conv_bias({image, f.weight({kChannels, taps, taps, kChannels / groups}, -0.2, 0.2),
                           f.weight({1, 1, 1, kChannels})},
                          {.pad_mode = schema::PadMode::SameUpper, .groups = groups, .format = Format::NHWC});
  };
  const Var first = layer(opr::slice_axis(x, 3, 8, kChannels));
  const Var second = layer(opr::slice_axis(x, 3, 8 + kChannels, kChannels));
  const GraphPtr graph = f.finish({opr::concat({first, second, layer(second)}, 3)});

  dnn::DeviceOptions options{.name = "cuda"};
  for (const dnn::Algorithm& other : gpu()->algorithms()) {
    if (other.op == opr::ConvBias::name && other.name != name) options.disabled.emplace_back(other.name);
  }
  runtime::Context context(std::make_shared<runtime::Model>(graph, dnn::open_device(options)));
  context.set_input(0, f.inputs[0]);
  std::vector<std::string> ran;
  context.run([&](const runtime::Step& step, FunctionRef<void()> run_step) {
    ran.emplace_back(step.bound->name);
    run_step();
  });
  CHECK(ran == std::vector(3, name));
  // The last of these replays a recording, in which the branches run side by side.
  for (int run = 0; run < 3; ++run) context.run();
  CHECK(relative_error(context.share_output(0), f.run(graph)[0]) < tolerance_for(dtype));
}

}  // namespace
}  // namespace graven::test::cuda
