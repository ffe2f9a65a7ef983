#include "opr/attention.h"

#include "opr/elemwise.h"
#include "opr/matmul.h"
#include "opr/normalization.h"
#include "opr/reduce.h"
#include "test/support/algorithms.h"

namespace graven::test {
namespace {

TEST_CASE("Attention matches the reference over several blocks of queries and keys", "[algorithms]") {
  for (bool causal : {false, true}) {
    Fixture f;
    CHECK(check_algorithms(f, opr::attention({f.input({1, 150, 3, 2, 12})}, {.causal = causal}))
              .contains("flash"));
    const Vars inputs{f.input({1, 600, 1, 3}), f.input({1, 590, 1, 3}), f.input({1, 590, 1, 2}),
                      f.input({600, 1})};
    CHECK(check_algorithms(f, opr::attention(inputs, {.causal = causal})).contains("flash"));
  }
}

TEST_CASE("Attention of few queries reads shared keys and values in place", "[algorithms]") {
  const auto layout = schema::AttentionLayout::HeadsFirst;
  for (const int64_t queries : {1, 2, 5}) {
    for (const double scale : {0.4, -3.0}) {
      Fixture f;
      Vars inputs{f.input({2, 6, queries, 19}), f.input({2, 2, 801, 19}), f.input({2, 2, 801, 70})};
      CHECK(check_algorithms(f, opr::attention(inputs, {.layout = layout, .scale = scale}))
                .contains("flash_unpacked"));
      inputs.push_back(f.input({6, 1, 801}, -9, 9));
      CHECK(check_algorithms(f, opr::attention(inputs, {.layout = layout, .scale = scale}))
                .contains("flash_unpacked"));
    }
  }
}

TEST_CASE("Attention over a cache splits its keys between threads", "[algorithms]") {
  using enum schema::AttentionMask;
  constexpr int64_t kKeys = 900;
  const auto [heads, key_heads, queries] = GENERATE(
      std::array<int64_t, 3>{9, 3, 1}, std::array<int64_t, 3>{48, 6, 3}, std::array<int64_t, 3>{1, 1, 2});
  Fixture f;
  Vars inputs{f.input({1, queries, heads, 19}), f.input({kKeys, 1, key_heads, 19}),
              f.input({kKeys, 1, key_heads, 8})};
  for (const bool causal : {false, true})
    CHECK(check_algorithms(f, opr::attention(inputs, {.scale = 3, .causal = causal, .keys_first = true}))
              .contains("flash_unpacked"));
  for (const auto& [first, last] : {std::pair<int64_t, int64_t>{0, 800}, {100, kKeys}, {0, kKeys}}) {
    std::vector<float> bias(kKeys, 0.5);
    std::fill(bias.begin() + first, bias.begin() + last, -INFINITY);
    inputs.resize(3);
    inputs.push_back(f.input_of(Tensor::of({kKeys}, bias)));
    for (const auto mask : {Exclude, Add})
      CHECK(check_algorithms(f, opr::attention(inputs, {.mask = mask, .keys_first = true}))
                .contains("flash_unpacked"));
  }
}

TEST_CASE("Attention skips whole blocks of masked keys, whatever their values", "[algorithms]") {
  constexpr int64_t kKeys = 1000;
  for (const auto& [first, last] : {std::pair{0, 900}, {100, kKeys}, {0, kKeys}}) {
    std::vector<float> bias(kKeys, 0), values(kKeys, 0.5);
    std::fill(bias.begin() + first, bias.begin() + last, -INFINITY);
    std::fill(values.begin() + first, values.begin() + last, NAN);
    Fixture f;
    const Vars inputs{f.input({1, 7, 1, 4}), f.input({1, kKeys, 1, 4}),
                      f.input_of(Tensor::of({1, kKeys, 1, 1}, values)),
                      f.input_of(Tensor::of({kKeys}, bias))};
    const Var y = opr::attention(inputs, {.mask = schema::AttentionMask::Exclude});
    CHECK(check_algorithms(f, y).contains("flash"));
    CHECK(f.values_of(y) == std::vector<double>(7, last - first == kKeys ? 0 : 0.5));
  }
}

TEST_CASE("LayerNorm takes short rows together, and long ones alone", "[algorithms]") {
  for (const int64_t size : {1, 5, 32, 300, 5000}) {
    Fixture f;
    const Vars inputs{f.input({37, size}), f.weight({size}), f.weight({size})};
    CHECK(check_algorithms(f, opr::layer_norm(inputs, {.rms = size == 300})[0]).contains("vector"));
  }
}

TEST_CASE("Attention and LayerNorm equal their definitions") {
  Fixture f(DType::Float64);
  const Var q = f.input({2, 3, 4, 5});
  const Var k = f.input({2, 3, 6, 5});
  const Var v = f.input({2, 3, 6, 7});
  const Var bias = f.input({4, 6});
  const Var gamma = f.input({5});
  const Var beta = f.input({5});
  const Var centred = q - opr::mean(q, {-1}, true);
  const Tensors results = f.run(f.finish({
      opr::attention({q, k, v, bias}, {.layout = schema::AttentionLayout::HeadsFirst, .scale = 0.3}),
      opr::layer_norm({q, gamma, beta})[0],
      opr::matmul(opr::softmax(opr::matmul(q, k, {.transpose_b = true}) * 0.3 + bias), v),
      centred / opr::sqrt(opr::mean(centred * centred, {-1}, true) + 1e-5) * gamma + beta,
  }));
  check_close({results[0], results[1]}, {results[2], results[3]});
}

}  // namespace
}  // namespace graven::test
