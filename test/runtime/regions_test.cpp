// Fused loops: through an interpreter, on the CPU, and on the GPU if there is one.
#include "dnn/cpu/loops/fused_loop.h"
#include "dnn/loops/lowering.h"
#include "opr/builders.h"
#include "opr/control_builders.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/normalization.h"
#include "opr/quantization.h"
#include "opr/reduce.h"
#include "opr/sampling.h"
#include "runtime/context.h"
#include "test/support/algorithms.h"
#include "test/support/gpu.h"
#include "test/support/loops.h"

namespace graven::test {
namespace {

// Whether or not the CPU's rule would think that it pays.
dnn::DevicePtr device_with_tiles() {
  return device_with_loops([](const dnn::Fusion& fusion) -> dnn::KernelPtr {
    const std::optional<dnn::loops::Nest> nest = dnn::loops::lower(fusion, {.reduces_integers = true});
    return nest ? std::make_unique<dnn::cpu::FusedLoop>(*nest, /*threads=*/3) : nullptr;
  });
}

struct Regions : Fixture {
  // How many nodes each step runs.
  std::string steps(const Vars& outputs) {
    finish(outputs);
    const std::string on_host = check_steps(*this, device_with_loops());
    CHECK(check_steps(*this, device_with_tiles()) == on_host);
    if (gpu()) CHECK(check_steps(*this, gpu()) == on_host);
    return on_host;
  }

  Var norm(Var x) {
    const Shape last{x.shape().back().value()};
    return opr::layer_norm({x, weight(last), weight(last)})[0];
  }

  static Var roll(Var x, int64_t axis, int64_t shift) {
    return opr::concat(
        {opr::slice_axis(x, axis, shift, x.shape()[axis] - shift), opr::slice_axis(x, axis, 0, shift)}, axis);
  }
};

TEST_CASE_METHOD(Regions, "the nodes between GEMMs run as one loop", "[loops]") {
  dtype = GENERATE(DType::Float16, DType::Float32);
  SECTION("a rotary embedding") {
    const Var x = input({2, 3, 5, 32});
    const Var turned = opr::concat({-opr::slice_axis(x, 3, 16, 16), opr::slice_axis(x, 3, 0, 16)}, 3);
    CHECK(steps({x * input({5, 32}) + turned * input({5, 32})}) == "7");
  }
  SECTION("many joined channels, scaled") {
    Vars parts{input({2, 5, 5, 16})};
    while (parts.size() < 9) parts.push_back(input({2, 5, 5, 8}));
    CHECK(steps({opr::relu(opr::concat(parts, 3) * weight({80}))}) == "3");
  }
  SECTION("an enlarged image, joined with another and made planar") {
    Var x = input({2, 5, 6, 16});
    for (int64_t axis : {1, 2})
      x = apply<opr::Resize>({.axis = axis, .interpolation = schema::Interpolation::Nearest}, {x},
                             {x.shape()[axis] * 2});
    CHECK(steps({opr::transpose(opr::concat({x, input({2, 10, 12, 8})}, 3), {0, 3, 1, 2})}) == "4");
  }
  SECTION("a norm of each channel, which keeps its transposes from a padding that it cannot join") {
    const Var planes =
        opr::layer_norm({opr::transpose(input({2, 5, 6, 16}), {0, 3, 1, 2})}, {.normalized_axes = 2})[0];
    const Var image = opr::relu(opr::transpose(planes, {0, 2, 3, 1}));
    CHECK(steps({opr::pad(image, {0, 1, 1, 0}, {0, 1, 1, 0}, schema::BorderMode::Reflect)}) == "3 2");
  }
  SECTION("pixels from an odd number of channels, made planar") {
    const Var pixels = opr::transpose(input({2, 5, 7, 2, 2, 19}), {0, 5, 1, 3, 2, 4});
    CHECK(steps({-pixels}) == "2");
  }
  SECTION("a bilinear resize") {
    opr::Resize::Param param{.interpolation = schema::Interpolation::Linear,
                             .alignment = GENERATE(schema::Alignment::HalfPixel, schema::Alignment::Corners)};
    Var x = input({2, 5, 6, 16});
    for (param.axis = 1; param.axis < 3; ++param.axis)
      x = apply<opr::Resize>(param, {x}, {x.shape()[param.axis] * 2 + 1});
    CHECK(steps({opr::relu(x)}) == "3");
  }
  SECTION("embeddings and their norm") {
    const Var ids = input_of(random({DType::Int64, {2, 7}}, -50, 50));
    CHECK(steps({norm(opr::gather(weight({50, 96}), ids) + weight({7, 96}))}) == "3");
  }
  SECTION("a norm and a shift of its windows") {
    CHECK(steps({roll(roll(norm(input({2, 7, 7, 24})), 1, 3), 2, 3)}) == "7");
  }
  SECTION("a residual that is also needed, and its norm") {
    const int64_t length = GENERATE(1, 21, 768, 9000, 70000);
    const Var sum = input({3, length}) + input({3, length});
    CHECK(steps({sum, norm(sum)}) == "2");
  }
  SECTION("a masked softmax along any axis") {
    const Var mask = input_of(random({DType::Bool, {49, 40}}));
    CHECK(steps({opr::softmax(opr::where(mask, input({3, 49, 40}), -9.0), GENERATE(0, 1, 2))}) == "2");
  }
  SECTION("a GroupNorm in NHWC") {
    const auto [side, members] =
        GENERATE(table<int64_t, int64_t>({{4, 1}, {5, 10}, {70, 1}, {70, 4}, {50, 6}}));
    const Var planes = opr::transpose(input({2, side, side, 8 * members}), {0, 3, 1, 2});
    const Var normal = opr::reshape(opr::layer_norm({opr::reshape(planes, {2, 8, -1})})[0], planes.shape());
    CHECK(steps({opr::transpose(opr::relu(normal * weight({8 * members, 1, 1})), {0, 2, 3, 1})}) == "5");
  }
  SECTION("a long norm far from zero") {
    CHECK(steps({opr::relu(opr::layer_norm({input({2, 90000}, 9, 11)})[0])}) == "2");
  }
  SECTION("a variance") {
    const Var x = input({GENERATE(30, 9000), 16});
    const Axes axes{GENERATE(0, 1)};
    const Var centered = x - opr::mean(x, axes, true);
    CHECK(steps({opr::mean(centered * centered, axes)}) == "4");
  }
}

TEST_CASE_METHOD(Regions, "a region ends where fusing would be wrong or wasteful", "[loops]") {
  const Var x = input({6, 16});
  SECTION("at a result that is needed before the region runs") {
    const Var early = opr::sigmoid(x);
    CHECK(steps({opr::matmul(early, weight({16, 16})) * early}) == "1 1 1");
  }
  SECTION("at a result of which the region needs only a part") {
    const Var whole = opr::sigmoid(x);
    CHECK(steps({whole, opr::slice_axis(whole, 1, 0, 8)}) == "1 1");
  }
  SECTION("at a calculation that a broadcast would repeat") {
    CHECK(steps({x * opr::sigmoid(input({16}))}) == "1 1");
  }
  SECTION("between reductions along different axes") {
    CHECK(steps({opr::softmax(opr::softmax(x, 0), 1)}) == "1 1");
  }
  SECTION("at a norm whose statistics are needed") {
    const Vars normal = opr::layer_norm({x + 1});
    CHECK(steps({opr::relu(normal[0]), normal[2]}) == "2 1");
  }
  SECTION("but a move is repeated for each of its readers") {
    const Var moved = opr::transpose(x, {1, 0});
    CHECK(steps({opr::slice_axis(moved, 0, 0, 8), opr::slice_axis(moved, 0, 8, 8)}) == "2 2");
  }
}

TEST_CASE_METHOD(Regions, "regions grow within a body, and keep what it reads", "[loops]") {
  const Var x = opr::sigmoid(input({4, 4}));
  const Var limit = input_of(Tensor::of<int64_t>({}, {3}));
  const auto step = [&](opr::Body& body, Var, const Vars& carried) {
    const Var sum = -carried[0] + body.capture(x);
    return opr::Iteration{{sum, opr::softmax(sum) + carried[1]}};
  };
  steps(opr::while_loop(*graph, {limit}, {x * 2, x}, step));
}

TEST_CASE("regions follow new shapes", "[loops]") {
  Fixture f;
  const Var x = f.input_of(f.random({f.dtype, {1, 8}}), Dims{Dim::symbol("rows"), 8});
  const Var scale = opr::sigmoid(f.input({8}));
  f.finish({opr::softmax(opr::concat({x * scale, x}, 0), 1)});
  for (const dnn::DevicePtr& device : {device_with_loops(), device_with_tiles(), gpu()}) {
    if (!device) continue;
    runtime::Context context(std::make_shared<runtime::Model>(f.graph, device));
    for (int64_t rows : {1, 2, 100, 0, 3, 1}) {
      f.inputs[0] = f.random({f.dtype, {rows, 8}});
      for (size_t input = 0; input < 2; ++input) context.set_input(input, f.inputs[input]);
      context.run();
      check_close({context.share_output(0)}, f.run(f.graph));
    }
  }
}

TEST_CASE("a loop counts beyond an int where a tensor within it is that large", "[loops]") {
  const int64_t length = GENERATE(24, 20001);
  const auto build = [&](Fixture& f, int64_t copies) {
    const Var x = opr::broadcast_to(f.input({5, length}), {copies, 5, length});
    const Var rows = opr::slice_axis(opr::reshape(x, {-1, length}), 0, 5 * copies - 8, 7);
    return f.finish({opr::softmax(rows), opr::slice_axis(opr::transpose(x, {0, 2, 1}), 0, copies - 2, 2)});
  };
  Fixture few;
  const Tensors expected = few.run(build(few, 2));
  Fixture many;
  build(many, (int64_t{1} << 33) / length);
  for (const dnn::DevicePtr& device : {device_with_loops(), device_with_tiles(), gpu()}) {
    if (!device) continue;
    runtime::Context context(std::make_shared<runtime::Model>(many.graph, device));
    context.set_input(0, many.inputs[0]);
    context.run();
    check_close({context.share_output(0), context.share_output(1)}, expected);
  }
}

TEST_CASE("a norm over no elements has no statistics", "[loops]") {
  Fixture f;
  const Vars normal = opr::layer_norm({f.input({3, 0})});
  f.finish(normal);
  for (const dnn::DevicePtr& device : {device_with_loops(), device_with_tiles(), gpu()}) {
    if (!device) continue;
    runtime::Context context(std::make_shared<runtime::Model>(f.graph, device));
    context.set_input(0, f.inputs[0]);
    context.run();
    check_close({context.share_output(0), context.share_output(1), context.share_output(2)}, f.run(f.graph));
  }
}

void check_random_graphs(const dnn::DevicePtr& device, uint64_t first_seed, uint64_t count,
                         bool is_large = false) {
  for (uint64_t seed = first_seed; seed < first_seed + count; ++seed) {
    INFO("seed " << seed);
    Fixture f(std::array{DType::Float32, DType::Float16, DType::Float64}[seed % 3]);
    random_loop_graph(f, seed, is_large);
    check_steps(f, device);
  }
}

// GRAVEN_SEED gives other graphs.
uint64_t first_seed() {
  const char* const seed = std::getenv("GRAVEN_SEED");
  return seed != nullptr ? std::stoull(seed) : 0;
}

TEST_CASE("the loops of random graphs match the reference", "[loops]") {
  check_random_graphs(device_with_loops(), first_seed(), 300);
}

TEST_CASE("the tiles of random graphs match the reference", "[loops]") {
  check_random_graphs(device_with_tiles(), first_seed(), 300);
  check_random_graphs(device_with_tiles(), first_seed(), 100, /*is_large=*/true);
  uint64_t seed = first_seed() + 100;
  for_each_cpu(
      [&](const dnn::DevicePtr& cpu) { check_random_graphs(cpu, seed += 15, 15, /*is_large=*/true); });
}

TEST_CASE("the CPU leaves nodes apart where a loop would be slower", "[loops]") {
  Fixture f;
  const auto indices = [&](int64_t count) { return f.input_of(f.random({DType::Int64, {count}}, 0, 64)); };
  SECTION("a gather of single elements") {
    f.finish({opr::relu(opr::gather(f.input({2048, 64}), indices(64), 1))});
  }
  SECTION("a gather of short rows") {
    f.finish({opr::mean(opr::gather(f.weight({64, 128}), indices(100)), {1})});
  }
  SECTION("a norm and one transpose") {
    f.finish({opr::transpose(opr::softmax(f.input({90, 512})), {1, 0})});
  }
  CHECK(check_steps(f, dnn::open_device({"cpu"})) == "1 1");
}

TEST_CASE("the CPU stores a function that each pass over a long line would repeat", "[loops]") {
  const auto [length, steps] = GENERATE(table<int64_t, std::string>({{700, "5"}, {70000, "1 4"}}));
  Fixture f;
  const Var y = opr::elemwise(ElemwiseMode::Gelu, {f.input({length})});
  const Var deviation = y - opr::reduce(schema::ReduceMode::Max, y, {0}, true);
  f.finish({deviation / opr::sum(deviation, {0}, true)});
  CHECK(check_steps(f, dnn::open_device({"cpu"})) == steps);
}

TEST_CASE("one pass over a long line stores a function and finds its extremes", "[loops]") {
  Fixture f;
  const Var y = opr::elemwise(ElemwiseMode::Gelu, {f.input({GENERATE(700, 70000, 1100000)})});
  const Var low = opr::reduce(schema::ReduceMode::Min, y, {0}, true);
  const Var high = opr::reduce(schema::ReduceMode::Max, y, {0}, true);
  f.finish({y, high - low});
  CHECK(check_steps(f, dnn::open_device({"cpu", GENERATE(1, 3)})) == "4");
}

TEST_CASE("bytes are summed down their columns", "[loops]") {
  const auto [dtype, lowest] = GENERATE(table<DType, double>({{DType::UInt8, 0}, {DType::Int8, -128}}));
  for (const Shape& shape : {Shape{2, 49, 16}, Shape{3, 700, 83}, Shape{1, 5, 16390}}) {
    Fixture f;
    f.finish(
        {opr::sum(opr::cast(f.input_of(f.random({dtype, shape}, lowest, lowest + 256)), DType::Int32), {1})});
    for_each_cpu([&](const dnn::DevicePtr& cpu) { CHECK(check_steps(f, cpu) == "2"); });
  }
}

TEST_CASE("the index of a gather may come from a reduction in its loop", "[loops]") {
  Fixture f;
  const Var length = opr::sum(f.input_of(Tensor::of<int64_t>({1, 5}, {1, 1, 1, 0, 0})), {1});
  f.finish({opr::gather(f.weight({6}), length - 1)});
  CHECK(check_steps(f, dnn::open_device({"cpu"})) == "3");
}

TEST_CASE("a fused gather refuses an index that is out of range", "[loops]") {
  const int64_t rows = GENERATE(1, 5);
  Fixture f;
  f.finish({opr::relu(opr::gather(f.weight({rows, 300}), f.input_of(Tensor::of<int64_t>({2}, {0, 5}))))});
  CHECK_REFUSED(f.run(f.graph, "cpu"), "out of range");
}

TEST_CASE("generated kernels of random graphs match the reference", "[cuda][loops]") {
  SKIP_WITHOUT_GPU();
  check_random_graphs(gpu(), first_seed(), 60);
}

TEST_CASE("the CPU reduces magnitudes and squares along rows of any length", "[loops]") {
  const DType dtype = GENERATE(DType::Float32, DType::Float64);
  for (const Shape& shape : {Shape{5, 4, 9}, Shape{3, 1, 100}, Shape{2, 1, 16385}}) {
    Fixture f(dtype);
    const Var x = f.input(shape);
    const auto magnitudes = [&] { return opr::elemwise(ElemwiseMode::Abs, {f.input(shape)}); };
    f.finish({opr::sum(x * x, {1, 2}), opr::sum(magnitudes(), {1, 2}),
              opr::reduce(schema::ReduceMode::Max, magnitudes(), {1, 2})});
    CHECK(check_steps(f, dnn::open_device({})) == "2 2 2");
  }
}

TEST_CASE("the CPU calculates between Dequantize and Quantize in one loop", "[loops]") {
  Fixture f;
  const auto values = [&](const Shape& shape, DType dtype) {
    return opr::dequantize(opr::with_levels(f.input_of(f.random({dtype, shape}, 0, 127)), {0.03F, 60}));
  };
  f.finish(
      {opr::quantize(values({7, 900}, DType::UInt8) * values({7, 900}, DType::Int8), {0.04F, -5}).integers});
  CHECK(check_steps(f, dnn::open_device({})) == "4");
  CHECK(f.run(f.graph, "cpu") == f.run(f.graph));
}

}  // namespace
}  // namespace graven::test
