#include "opr/scans.h"

#include "test/support/samples.h"

namespace graven::test {
namespace {

Var linear_attention(Fixture& f, int64_t query_heads, int64_t heads, int64_t value_size, bool has_beta) {
  const auto input = [&](const Shape& shape, double low = -1) {
    return f.input_of(f.random({accumulator_of(f.dtype), shape}, low, 1));
  };
  Vars inputs{input({2, 3, query_heads, 4}), input({2, 3, 1, 4}), input({2, 3, heads, value_size}),
              input({2, heads, 4, value_size}), input({2, 3, heads, has_beta ? 4 : 1}, 0.5)};
  if (has_beta) inputs.push_back(input({2, 3, heads}, 0));
  return apply<opr::LinearAttention>({.keeps_states = has_beta}, inputs);
}

const AddSamples kSamples{
    [](Fixture& f) { return apply<opr::LogCumSumExp>({.axis = 1}, {f.input({3, 9, 2}, -100, 100)}); },
    [](Fixture& f) { return linear_attention(f, 2, 1, 5, false); },
    [](Fixture& f) { return linear_attention(f, 1, 2, 3, true); },
    [](Fixture& f) { return linear_attention(f, 4, 2, 83, true); },
};

}  // namespace
}  // namespace graven::test
