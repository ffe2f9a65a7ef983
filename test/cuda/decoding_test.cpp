#include "opr/attention.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/normalization.h"
#include "opr/selection.h"
#include "opr/state.h"
#include "passes/load_time/narrow_matmul.h"
#include "passes/passes.h"
#include "test/support/algorithms.h"
#include "test/support/block_quantized.h"
#include "test/support/gpu.h"

namespace graven::test {
namespace {

using enum DType;
using Kind = schema::ActivationKind;

TEST_CASE("the GPU multiplies by 16-bit weights as they are stored", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const auto [x, w] = GENERATE(std::pair(Float16, Float16), std::pair(Float32, Float16),
                               std::pair(Float32, BFloat16), std::pair(BFloat16, BFloat16));
  const std::tuple<int64_t, int64_t, int64_t, Kind> cases[] = {{1, 1, 8, Kind::Identity},
                                                               {1, 333, 2600, Kind::Silu},
                                                               {3, 4400, 40, Kind::Relu},
                                                               {11, 70, 520, Kind::Gelu}};
  for (const auto& [m, n, k, kind] : cases) {
    Fixture f;
    f.dtype = x;
    const opr::MatMul::Param param{.transpose_b = true, .activation = {kind, 0, 0}};
    const Vars inputs{f.input({1, m, k}), f.constant(f.random({w, {n, k}})), f.weight({n}),
                      f.input({1, m, n})};
    const Var y =
        x == w ? apply<opr::MatMul>(param, inputs) : apply<passes::load_time::NarrowMatMul>(param, inputs);
    CHECK(check_on_gpu(f, y).contains("gemv"));
  }
}

TEST_CASE("the GPU multiplies by blocks of codes as they are stored", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const int64_t bits = GENERATE(4, 8);
  const DType dtype = GENERATE(Float16, BFloat16, Float32);
  const std::pair<int64_t, BlockCase> cases[] = {
      {1, {.rows = 1, .columns = 8}},
      {1, {.rows = 41, .columns = 9000, .zero_points = UInt8, .scales = Float16}},
      {2, {.rows = 4400, .columns = 96, .zero_points = UInt8}},
      {9, {.rows = 50, .columns = 200, .format = {.block_size = 128}}},
  };
  for (auto [m, w] : cases) {
    w.format.bits = bits;
    Fixture f;
    f.dtype = dtype;
    const std::set<std::string> ran =
        check_on_gpu(f, opr::block_quantized_matmul(f.input({m, w.columns}), block_quantized(f, w)));
    CHECK((ran.contains("gemv") && ran.contains("widened")));
  }
}

TEST_CASE("the GPU's GEMV keeps the range of float32", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const double size = GENERATE(1e-20, 1e20);
  Fixture f;
  const Var x = f.input_of(f.random({Float32, {2, 64}}, -size, size));
  CHECK(check_on_gpu(f, opr::block_quantized_matmul(x, block_quantized(f, {20, 64}))).contains("gemv"));
}

TEST_CASE("the GPU's GEMV takes in the norm before it and the gate after it", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const int64_t m = GENERATE(1, 3);
  const bool is_quantized = GENERATE(false, true);
  const DType dtype = GENERATE(Float16, BFloat16);
  constexpr int64_t kWidth = 264;
  for (const int form : {0, 1, 2}) {
    CAPTURE(m, is_quantized, dtype, form);
    Fixture f(dtype);
    Var x = f.input({m, kWidth});
    x = form == 0 ? opr::cast(opr::layer_norm({opr::cast(x, Float32)}, {.rms = true})[0], dtype) *
                        f.weight({kWidth})
                  : opr::layer_norm({x, f.weight({kWidth}), f.weight({kWidth})}, {.rms = form == 1})[0];
    const auto project = [&](int64_t n) {
      return is_quantized ? opr::block_quantized_matmul(x, block_quantized(f, {n, kWidth}))
                          : opr::matmul(x, f.weight({n, kWidth}), {.transpose_b = true});
    };
    const int64_t n = 2200;
    const Vars y = form == 1 ? Vars{opr::elemwise(ElemwiseMode::Silu, {project(n)}) * project(n)}
                             : Vars{project(n), project(17), project(40)};
    CHECK(check_algorithms(passes::fuse_elemwise(*f.finish(y))).contains("norm_gemv"));
  }
}

TEST_CASE("the GPU's GEMV takes in a bias and a residual", "[cuda]") {
  SKIP_WITHOUT_GPU();
  Fixture f(GENERATE(Float32, BFloat16));
  const Var y = opr::block_quantized_matmul(f.input({2, 400}), block_quantized(f, {83, 400}));
  const GraphPtr graph = f.finish({y + f.weight({83}) + f.input({2, 83})});
  CHECK(check_algorithms(passes::fuse_elemwise(*graph)).contains("gemv_epilogue"));
}

TEST_CASE("the GPU attends from a few queries to many keys", "[cuda]") {
  SKIP_WITHOUT_GPU();
  struct Case {
    int64_t batch, queries, heads, key_heads, keys, size;
  };
  const DType dtype = GENERATE(Float16, BFloat16, Float32);
  const auto mask = GENERATE(schema::AttentionMask::Exclude, schema::AttentionMask::Add);
  for (const Case c : {Case{1, 1, 1, 1, 1, 8},
                       {1, 1, 4, 2, 300, 64},
                       {2, 3, 2, 1, 900, 24},
                       {4, 1, 28, 4, 800, 16},
                       {1, 1, 2, 2, 70, 128}}) {
    Fixture f;
    f.dtype = dtype;
    std::vector<float> bias(c.batch * c.keys);
    for (size_t at = 0; at < bias.size(); ++at)
      bias[at] = at % 3 == 1 ? -INFINITY : static_cast<float>(at % 5);
    const Shape cache{c.keys, c.batch, c.key_heads, c.size};
    const Vars inputs{f.input({c.batch, c.queries, c.heads, c.size}), f.input(cache), f.input(cache),
                      f.input_of(Tensor::of({c.batch, 1, 1, c.keys}, bias))};
    CHECK(check_on_gpu(f, opr::attention(inputs, {.scale = 0.3, .mask = mask, .keys_first = true}))
              .contains("decode"));
  }
}

TEST_CASE("the GPU finds the likeliest token in parts", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const bool largest = GENERATE(false, true);
  for (const Shape& shape : {Shape{1, 70001, 1}, {3, 513, 2}}) {
    Fixture f(Float16);
    CHECK(check_on_gpu(f, opr::top_k(f.input(shape), 1, 1, largest)[0]).contains("parts"));
  }
}

TEST_CASE("the GPU appends to a cache as it attends", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const int64_t past = GENERATE(0, 5, 800);
  const bool has_bounds = GENERATE(false, true);
  Fixture f(GENERATE(Float16, BFloat16));
  const auto bounds = [&] { return f.input_of(Tensor::of<int64_t>({3}, {0, 0, 0})); };
  const auto appended = [&] {
    Vars inputs{f.input({past, 3, 2, 16}), f.input({1, 3, 2, 16})};
    if (has_bounds) inputs.insert(inputs.end(), {bounds(), bounds()});
    return apply<opr::CacheAppend>({.axis = 0}, inputs, {past + 1});
  };
  const Var values = appended(), keys = appended();
  const Var y = opr::attention({f.input({3, 1, 4, 16}), keys, values}, {.keys_first = true});
  CHECK(check_algorithms(f.finish({y, keys, values})).contains("cached_attention"));
}

}  // namespace
}  // namespace graven::test
