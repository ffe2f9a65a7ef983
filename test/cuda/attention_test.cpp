#include "opr/attention.h"

#include <cfloat>

#include "test/cuda/cases.h"

namespace graven::test::cuda {
namespace {

TEST_CASE("attention on the GPU spans several tiles", "[cuda]") {
  SKIP_WITHOUT_GPU();
  for (DType dtype : kFloats) {
    Fixture f(dtype);
    const Var outputs[] = {
        opr::attention({f.input({2, 133, 3, 2, 64})}, {.scale = 0.5}),
        opr::attention({f.input({1, 70, 3, 2, 24}), f.input({2, 70, 70}, -4, 4)},
                       {.scale = -1, .causal = true}),
        opr::attention({f.input({1, 4, 65, 128}), f.input({1, 2, 140, 128}), f.input({1, 2, 140, 72})},
                       {.layout = schema::AttentionLayout::HeadsFirst, .scale = 0.25, .causal = true})};
    for (Var output : outputs)
      CHECK(check_on_gpu(f, output).contains(dtype == DType::Float64 ? "flash_rows" : "flash_sm80"));
  }
}

TEST_CASE("tensor cores take heads of any size, and share out the keys of few queries", "[cuda]") {
  SKIP_WITHOUT_GPU();
  Fixture f(GENERATE(from_range(kShortFloats)));
  const auto [size, value_size] = GENERATE(
      table<int64_t, int64_t>({{1, 1}, {26, 32}, {36, 36}, {80, 77}, {128, 100}, {160, 160}, {190, 256}}));
  const auto [samples, queries, keys, causal] = GENERATE(table<int64_t, int64_t, int64_t, bool>(
      {{2, 1, 700, false}, {1, 200, 210, true}, {2, 17, 30, false}, {40, 3, 150, false}}));
  const Vars operands{f.input({samples, queries, 2, size}), f.input({samples, keys, 1, size}),
                      f.input({samples, keys, 1, value_size}), f.input({queries, keys}, -3, 3)};
  const Names ran = check_on_gpu(f, opr::attention(operands, {.scale = 0.4, .causal = causal}));
  // The largest float32 heads need more shared memory than some GPUs have.
  CHECK((ran.contains("flash_sm80") || (f.dtype == DType::Float32 && value_size > 160 && !has_warpgroups())));
}

TEST_CASE("float32 attention on tensor cores stays exact over many keys, and at infinities", "[cuda]") {
  SKIP_WITHOUT_GPU();
  Fixture f;
  const Var q = f.input({70, 1, 1, 8}, 0.5, 1);
  CHECK(check_on_gpu(f, opr::attention({q, f.input({70, 4000, 1, 8}), f.input({70, 4000, 1, 8}, 1, 2)}, {}))
            .contains("flash_sm80"));
  const Var k = f.input_of(Tensor::of<float>({1, 3, 1, 1}, {1, -INFINITY, 2}));
  const Var v = f.input_of(Tensor::of<float>({1, 3, 1, 2}, {FLT_MAX, 1, 2, 3, 4, INFINITY}));
  const Var y = opr::attention({f.input({1, 2, 1, 1}, 0.5, 1), k, v}, {.zero_nan_weights = true});
  CHECK(check_on_gpu(f, y).contains("flash_sm80"));
}

TEST_CASE("float16 attention on the GPU takes a float32 mask", "[cuda]") {
  SKIP_WITHOUT_GPU();
  Fixture f(DType::Float16);
  // The first query sees no key, and the second none of the first tile.
  const Var mask = f.input_of(Tensor::build({DType::Float32, {70, 70}}, [](void* data) {
    for (int i = 0; i < 70 * 70; ++i)
      static_cast<float*>(data)[i] = i < 135 ? -FLT_MAX : i % 3 == 0 ? -INFINITY : static_cast<float>(i % 5);
  }));
  CHECK(check_on_gpu(f, opr::attention({f.input({2, 70, 3, 2, 24}), mask}, {.scale = 1}))
            .contains("flash_sm80"));
}

TEST_CASE("a block of attention goes on to further jobs", "[cuda][large]") {
  SKIP_WITHOUT_HOPPER();
  Fixture f(GENERATE(DType::Float16, DType::BFloat16));
  const Var outputs[] = {
      opr::attention({f.input({100, 3, 3, 9, 8})}, {.scale = 1}),
      opr::attention({f.input({30, 140, 3, 10, 8})}, {.scale = 1, .causal = true}),
      opr::attention({f.input({70, 6, 2, 72}), f.input({70, 2, 400, 72}), f.input({70, 2, 400, 8})},
                     {.layout = schema::AttentionLayout::HeadsFirst, .scale = 0.25})};
  for (Var output : outputs) CHECK(check_on_gpu(f, output).contains("flash_sm90"));
}

TEST_CASE("attention on the GPU takes huge scores", "[cuda]") {
  SKIP_WITHOUT_GPU();
  Fixture f(DType::Float16);
  const Vars operands{f.input({1, 2, 9, 16}, -6e4, 6e4), f.input({1, 2, 70, 16}, -6e4, 6e4),
                      f.input({1, 2, 70, 16})};
  CHECK(
      check_on_gpu(f, opr::attention(operands, {.layout = schema::AttentionLayout::HeadsFirst, .scale = 0.3}))
          .contains("flash_sm80"));
}

TEST_CASE("attention on the GPU follows scores that keep rising", "[cuda]") {
  SKIP_WITHOUT_GPU();
  constexpr int64_t kKeys = 700;
  Fixture f(GENERATE(DType::Float16, DType::Float32));
  const float step = GENERATE(1.F / 64, 0.25F);
  std::vector<float> rising;
  for (int key = 0; key < kKeys; ++key) rising.push_back(static_cast<float>(key) * step);
  const Var q = f.input({1, 2, 70, 32});
  const Var rise = f.input_of(Tensor::of<float>({kKeys}, rising));
  const Var y = opr::attention({q, f.input({1, 2, kKeys, 32}), f.input({1, 2, kKeys, 32}), rise},
                               {.layout = schema::AttentionLayout::HeadsFirst, .scale = 0.2});
  CHECK(check_on_gpu(f, y).contains("flash_sm80"));
}

TEST_CASE("heads too wide for a tile go through GEMMs", "[cuda]") {
  SKIP_WITHOUT_GPU();
  Fixture f(GENERATE(from_range(kShortFloats)));
  const Vars operands{f.input({2, 37, 2, 300}), f.input({2, 45, 1, 300}), f.input({2, 45, 1, 261}),
                      f.input({37, 45}, -3, 3)};
  for (bool causal : {false, true})
    CHECK(check_on_gpu(f, opr::attention(operands, {.scale = 0.1, .causal = causal}))
              .contains("cublas_staged"));
}

TEST_CASE("cuDNN takes long attention without a mask", "[cuda][large]") {
  SKIP_WITHOUT_GPU();
  Fixture f(GENERATE(DType::Float16, DType::BFloat16));
  const Names ran = check_on_gpu(f, opr::attention({f.input({2, 530, 3, 2, 64})}, {.scale = 0.2}));
  CHECK((ran.contains("cudnn") || std::getenv("GRAVEN_SKIP_LIBRARIES") != nullptr));
}

TEST_CASE("a hidden value that is not finite reaches no result on the GPU", "[cuda]") {
  SKIP_WITHOUT_GPU();
  Fixture f(GENERATE(from_range(kShortFloats)));
  const int64_t samples = GENERATE(1, 40);  // Few share out their keys.
  const TensorDesc values{f.dtype, {samples, 200, 2, 8}};
  const Var v = f.input_of(Tensor::build(values, [&](void* data) {
    for (int64_t i = 0; i < values.count(); ++i)
      store_element(data, f.dtype, i, i % 3200 == 2803 ? INFINITY : std::sin(static_cast<double>(i)));
  }));
  const Var y = opr::attention({f.input(values.shape), f.input(values.shape), v}, {.causal = true});
  CHECK(check_on_gpu(f, y).contains("flash_sm80"));
}

}  // namespace
}  // namespace graven::test::cuda
