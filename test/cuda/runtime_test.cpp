#include <graven/lite.hpp>

#include <future>

#include "compiler/compile.h"
#include "compiler/tune.h"
#include "loader/open.h"
#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/normalization.h"
#include "opr/reduce.h"
#include "passes/passes.h"
#include "runtime/context.h"
#include "runtime/planning/order_steps.h"
#include "test/support/algorithms.h"
#include "test/support/allocations.h"
#include "test/support/fixture.h"
#include "test/support/gpu.h"

namespace graven::test {
namespace {

GraphPtr small_network(Fixture& f) {
  Var x = f.input_of(f.random({DType::Float32, {3, 3, 20, 20}}), Dims{Dim::symbol("batch"), 3, 20, 20});
  x = opr::relu(opr::convolution(x, f.weight({16, 3, 3, 3}), {.strides = {2, 2}}) + f.weight({16, 1, 1}));
  x = x +
      opr::convolution(x, f.weight({16, 1, 3, 3}), {.pad_mode = schema::PadMode::SameUpper, .groups = 16});
  return f.finish({opr::matmul(opr::mean(x, {2, 3}), f.weight({16, 10}))});
}

Tensors outputs_of(runtime::Context& context, const Tensor& x) {
  context.set_input(0, x);
  context.run();
  return {context.share_output(0)};
}

TEST_CASE("a recorded plan follows new values, shapes and threads", "[cuda]") {
  SKIP_WITHOUT_GPU();
  Fixture f;
  const GraphPtr graph = compiler::optimize(small_network(f));
  const auto model = std::make_shared<runtime::Model>(graph, gpu());
  Tensors inputs;
  Tensors expected;
  for (int64_t batch : {1, 1, 1, 5, 1, 5, 5, 5, 0, 9, 1, 1, 1}) {
    inputs.push_back(f.inputs[0] = f.random({DType::Float32, {batch, 3, 20, 20}}));
    expected.push_back(f.run(graph)[0]);
  }
  const auto run_all = [&] {
    runtime::Context context(model);
    Tensors results;
    for (const Tensor& x : inputs) results.push_back(outputs_of(context, x)[0]);
    return results;
  };
  std::array threads{std::async(std::launch::async, run_all), std::async(std::launch::async, run_all),
                     std::async(std::launch::async, run_all)};
  for (auto& thread : threads) check_close(thread.get(), expected);

  runtime::Context context(model);
  for (int run = 0; run < 2; ++run) outputs_of(context, inputs[0]);
  CHECK(allocations_in([&] { context.run(); }) == 0);
}

std::string run_listing_fusions(runtime::Context& context) {
  std::vector<std::string_view> fused;
  context.run([&](const runtime::Step& step, FunctionRef<void()> run_step) {
    if (step.wiring->nodes.size() > 1) fused.push_back(step.bound->name);
    run_step();
  });
  return join(fused);
}

TEST_CASE("a stem and a squeeze-and-excite gate each fuse into one step", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const auto [image, channels, hidden] =
      GENERATE(std::tuple<Shape, int64_t, int64_t>{{1, 3, 61, 70}, 24, 6},
               std::tuple<Shape, int64_t, int64_t>{{70, 3, 5, 5}, 1600, 52},
               std::tuple<Shape, int64_t, int64_t>{{300, 2, 9, 4}, 8, 5});
  Fixture f;
  const auto layer = [&](Var x, int64_t outputs, int64_t taps) {
    return opr::convolution(
               x, f.weight({outputs, x.shape()[1].value(), taps, taps}, -0.1, 0.1),
               {.strides = {taps / 2 + 1, taps / 2 + 1}, .pad_mode = schema::PadMode::SameLower}) +
           f.weight({outputs, 1, 1});
  };
  const Var x = layer(f.input(image, 0, 4), channels, 3);
  const Var gate = opr::sigmoid(layer(opr::relu(layer(opr::mean(x, {2, 3}, true), hidden, 1)), channels, 1));
  const GraphPtr graph = f.finish({x * gate});
  runtime::Context context(open_model({compiler::optimize(graph, {.precision = "fp16"})}, {"cuda"}));
  context.set_input(0, f.inputs[0]);
  const std::string fused = run_listing_fusions(context);
  if (has_warpgroups()) CHECK(fused == "stem, squeeze_excite, fused_loop");
  CHECK(relative_error(context.share_output(0), f.run(graph)[0]) < tolerance_for(DType::Float16));
}

TEST_CASE("a stem fuses in bfloat16 too", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const auto [channels, taps] = GENERATE(table<int64_t, int64_t>({{24, 3}, {96, 7}}));
  Fixture f;
  const GraphPtr graph = f.finish(
      {opr::convolution(f.input({2, 3, 31, 30}), f.weight({channels, 3, taps, taps}), {.strides = {2, 2}})});
  runtime::Context context(open_model({compiler::optimize(graph, {.precision = "bf16"})}, {"cuda"}));
  context.set_input(0, f.inputs[0]);
  const std::string fused = run_listing_fusions(context);
  if (has_warpgroups()) CHECK(fused.starts_with("stem"));
  CHECK(relative_error(context.share_output(0), f.run(graph)[0]) < tolerance_for(DType::BFloat16));
}

struct ChannelsLast : Fixture {
  ChannelsLast() : Fixture(DType::Float16) {}

  Var layer(Var x, int64_t outputs, int64_t taps = 1, opr::ConvBias::Param param = {}, Var residual = {}) {
    param.format = schema::Format::NHWC;
    param.pad_mode = schema::PadMode::SameUpper;
    param.activation = {schema::ActivationKind::Silu, 0, 0};
    Vars operands{x, weight({outputs, taps, taps, x.shape()[3].value() / param.groups}),
                  weight({1, 1, 1, outputs})};
    if (residual) operands.push_back(residual);
    return opr::conv_bias(operands, param);
  }

  void check_fusing(const Vars& outputs, std::string_view expected) {
    runtime::Context context(std::make_shared<runtime::Model>(finish(outputs), gpu()));
    for (size_t i = 0; i < inputs.size(); ++i) context.set_input(i, inputs[i]);
    const std::string fused = run_listing_fusions(context);
    if (has_warpgroups()) CHECK(fused == expected);
    if (has_warpgroups() && !expected.empty()) {
      const std::string first(expected.substr(0, expected.find(',')));
      CHECK(check_algorithms(graph).contains(first));
    }
    const Tensors results = run(graph);
    for (size_t i = 0; i < results.size(); ++i)
      CHECK(relative_error(context.share_output(i), results[i]) < tolerance_for(DType::Float16));
  }
};

TEST_CASE("a depthwise convolution sums its results for the gate after it", "[cuda][large]") {
  SKIP_WITHOUT_GPU();
  const auto [image, taps, stride, is_output] = GENERATE(table<Shape, int64_t, int64_t, bool>(
      {{{70, 30, 9, 72}, 3, 1, true}, {{300, 8, 8, 72}, 7, 1, false}, {{30, 71, 34, 72}, 5, 2, false}}));
  ChannelsLast f;
  const Var x = f.layer(f.input(image), 72, taps, {.strides = {stride, stride}, .groups = 72});
  const Var gate = f.layer(f.layer(opr::mean(x, {1, 2}, true), 6), 72);
  const Var y = is_output ? x : f.layer(x * gate, 8);
  f.check_fusing({gate, y}, is_output ? "depthwise_squeeze_excite" : "depthwise_squeeze_excite, gated_gemm");
}

TEST_CASE("a gate fuses into the 1x1 convolution after it", "[cuda][large]") {
  SKIP_WITHOUT_GPU();
  const auto [image, outputs, is_fused] =
      GENERATE(table<Shape, int64_t, bool>({{{1, 7, 7, 1160}, 40, true},
                                            {{37, 3, 3, 72}, 24, true},
                                            {{500, 13, 11, 8}, 16, true},
                                            {{90, 14, 14, 24}, 56, true},
                                            {{90, 14, 14, 72}, 88, true},
                                            {{37, 2, 4, 72}, 24, false}}));
  const bool is_plain = GENERATE(false, true);
  ChannelsLast f;
  const Var x = f.input(image), gate = f.input({image[0], 1, 1, image[3]});
  const Var y = is_plain
                    ? f.layer(gate * x, outputs)
                    : f.layer(x * gate, outputs, 1, {}, f.input({image[0], image[1], image[2], outputs}));
  f.check_fusing({y}, is_fused ? "gated_gemm" : "");
}

Var gated_halves(Var x, ElemwiseMode activation, int64_t gate_start, int64_t value_start, int64_t step = 1) {
  const int64_t half = x.shape().back().value() / 2;
  const Var gate = opr::slice_axis(x, x.rank() - 1, gate_start, half, step);
  return opr::elemwise(activation, {gate}) * opr::slice_axis(x, x.rank() - 1, value_start, half);
}

// Beside the CPU, since the reference device would take minutes for the largest.
void check_glu(Fixture& f, Var output, std::string_view expected) {
  const GraphPtr graph = passes::fuse_elemwise(*f.finish({output}));
  runtime::Context context(std::make_shared<runtime::Model>(graph, gpu()));
  context.set_input(0, f.inputs[0]);
  const std::string fused = run_listing_fusions(context);
  if (has_warpgroups()) CHECK(fused == expected);
  runtime::Context on_cpu(open_model({graph}, {"cpu"}));
  CHECK(relative_error(context.share_output(0), outputs_of(on_cpu, f.inputs[0])[0]) < tolerance_for(f.dtype));
}

TEST_CASE("a gated linear unit is one GEMM", "[cuda][large]") {
  SKIP_WITHOUT_GPU();
  using enum ElemwiseMode;
  const auto [rows, depth, half, activation, has_bias] =
      GENERATE(table<int64_t, int64_t, int64_t, ElemwiseMode, bool>({{77, 72, 12, Silu, true},
                                                                     {33, 1024, 36, Gelu, true},
                                                                     {1500, 136, 300, Tanh, false},
                                                                     {4000, 256, 188, Sigmoid, true},
                                                                     {9000, 512, 252, Silu, true}}));
  const bool gate_is_first = GENERATE(false, true);
  Fixture f(GENERATE(DType::Float16, DType::BFloat16));
  CAPTURE(rows, gate_is_first, f.dtype);
  Vars operands{f.input({rows, depth}), f.weight({depth, 2 * half}, -0.1, 0.1)};
  if (has_bias) operands.push_back(f.weight({2 * half}));
  const Var product = apply<opr::MatMul>({}, operands);
  check_glu(f, gated_halves(product, activation, gate_is_first ? 0 : half, gate_is_first ? half : 0),
            "glu_gemm");
}

TEST_CASE("only the two halves of a product make a gated linear unit", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const auto [gate_start, value_start, step, is_fused] = GENERATE(table<int64_t, int64_t, int64_t, bool>(
      {{0, 40, 1, true}, {8, 40, 1, false}, {0, 40, 2, false}, {40, 0, -1, false}}));
  Fixture f(DType::Float16);
  const Var x = opr::convolution(f.input({2, 9, 9, 64}), f.weight({80, 3, 3, 64}, -0.1, 0.1),
                                 {.format = schema::Format::NHWC});
  check_glu(f, gated_halves(x, ElemwiseMode::Silu, gate_start, value_start, step),
            is_fused ? "glu_gemm" : "fused_loop");
}

TEST_CASE("branches of a recorded plan run side by side, and meet again", "[cuda]") {
  SKIP_WITHOUT_GPU();
  Fixture f;
  Var x = f.input({2, 8, 9, 9});
  const auto layer = [&](Var input) {
    return opr::convolution(input, f.weight({8, 8, 3, 3}, -0.15, 0.15),
                            {.pad_mode = schema::PadMode::SameUpper});
  };
  for (int block = 0; block < 20; ++block)
    x = opr::sigmoid(layer(opr::relu(layer(x))) + layer(x) + opr::softmax(x));
  const GraphPtr graph = f.finish({x});
  runtime::Context context(std::make_shared<runtime::Model>(graph, gpu()));
  for (int round = 0; round < 4; ++round) {
    f.inputs[0] = f.random(f.inputs[0].desc());
    check_close(outputs_of(context, f.inputs[0]), f.run(graph));
  }
  runtime::Planner planner(context.model(), 0, context.stream());
  runtime::WeightCache::Pin weights;
  const runtime::Plan& plan = planner.plan_for({}, weights, {});
  const auto is_meeting = [](const std::vector<size_t>& awaited) { return awaited.size() > 1; };
  CHECK(std::ranges::count_if(runtime::order_steps(plan.steps, *plan.layout), is_meeting) >= 20);
}

TEST_CASE("lite takes device pointers and the caller's stream", "[cuda]") {
  SKIP_WITHOUT_GPU();
  Fixture f;
  const Var x = f.input({64});
  lite::Context context(lite::Model::load(serialization::dump({f.finish({x * 2 + 1})}), {.device = "cuda"}));
  const Tensors expected = f.run(f.graph);
  const auto stream = gpu()->make_stream();
  stream->borrow(nullptr);
  context.set_stream(nullptr);
  const Buffer memory = gpu()->allocate(4096);
  // Moved, misaligned and shared buffers.
  for (const auto& [in, out] : {std::pair{0, 1024}, {0, 1024}, {2048, 256}, {4, 1028}, {512, 512}}) {
    stream->copy(memory.get() + in, f.inputs[0].data(), 256);
    context.set_input("x0", reinterpret_cast<const float*>(memory.get() + in), {64});
    context.set_output_buffer("y0", memory.get() + out, 256);
    context.run();
    check_close({Tensor::build(expected[0].desc(),
                               [&](void* host) {
                                 stream->copy(host, memory.get() + out, 256);
                                 stream->synchronize();
                               })},
                expected);
  }
}

TEST_CASE("a failed run on the GPU names its cause and leaves the context usable", "[cuda]") {
  SKIP_WITHOUT_GPU();
  Fixture f;
  const Var indices = f.input_of(Tensor::of<int64_t>({2}, {3, -1}));
  const GraphPtr graph = f.finish({opr::gather(f.weight({4, 8}), indices, 0)});
  runtime::Context context(std::make_shared<runtime::Model>(graph, gpu()));
  for (int round = 0; round < 2; ++round) {
    CHECK_REFUSED(outputs_of(context, Tensor::of<int64_t>({2}, {0, 4})), "index 4 is out of range");
    check_close(outputs_of(context, f.inputs[0]), f.run(graph));
  }
  CHECK_REFUSED(gpu()->allocate(int64_t{1} << 42), "the GPU is out of memory");
  CHECK_REFUSED(dnn::open_device({"cuda:999"}), "the GPUs are numbered 0 to");
  check_close(outputs_of(context, f.inputs[0]), f.run(graph));
}

TEST_CASE("float32 is exact on the GPU unless TF32 is asked for", "[cuda]") {
  SKIP_WITHOUT_GPU();
  Fixture f;
  const GraphPtr graph = f.finish({opr::matmul(f.input({256, 128}), f.weight({128, 128}))});
  const auto error_with = [&](bool tf32) {
    runtime::Context context(open_model({graph}, {.name = "cuda", .tf32 = tf32}));
    return relative_error(outputs_of(context, f.inputs[0])[0], f.run(graph)[0]);
  };
  CHECK(error_with(false) < 1e-6);
  const double rounded = error_with(true);
  CHECK((rounded > 1e-5 && rounded < 1e-3));
}

TEST_CASE("a tuned file keeps its records, and runs anywhere") {
  const dnn::DeviceOptions device{gpu() ? "cuda" : "cpu", 1};
  const std::string precision = GENERATE("fp32", "fp16");
  Fixture f;
  const GraphPtr graph = small_network(f);
  const compiler::Tuner tuner({compiler::optimize(graph, {.precision = precision})}, device);
  tuner.time(f.inputs);
  const auto records = tuner.model().tuning_records().entries();
  CHECK(!records.empty());
  const serialization::ModelFile tuned = serialization::load(serialization::dump(tuner.result(f.inputs)));
  for (bool is_same_device : {true, false}) {
    runtime::Context context(open_model(tuned, is_same_device ? device : dnn::DeviceOptions{"cpu", 2}));
    CHECK(relative_error(outputs_of(context, f.inputs[0])[0], f.run(graph)[0]) <
          (precision == "fp16" ? 2e-3 : 1e-5));
    outputs_of(context, f.random({DType::Float32, {1, 3, 20, 20}}));  // Other shapes start no search.
    CHECK((context.model().tuning_records().entries() == (is_same_device ? records : decltype(records)())));
  }
}

}  // namespace
}  // namespace graven::test
