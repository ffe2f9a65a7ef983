#include "opr/attention.h"
#include "opr/normalization.h"
#include "test/support/samples.h"

namespace graven::test {
namespace {

const AddSamples kSamples{
    [](Fixture& f) { return opr::layer_norm({f.input({3, 5, 7})}, {.normalized_axes = 2, .rms = true})[0]; },
    [](Fixture& f) {
      return opr::layer_norm({f.input({2, 3, 75}, 9, 11), f.weight({75}), f.weight({75})},
                             {.epsilon = 0.1})[0];
    },
    [](Fixture& f) { return opr::attention({f.input({2, 9, 3, 2, 8})}, {.scale = 0.5, .causal = true}); },
    [](Fixture& f) {
      return opr::attention({f.input({2, 5, 3, 3, 16}), f.input({2, 1, 1, 5})}, {.scale = 0.25});
    },
    [](Fixture& f) {
      return opr::attention({f.input({1, 7, 4, 5}), f.input({1, 3, 2, 5}), f.input({1, 3, 2, 6})},
                            {.causal = true});
    },
    [](Fixture& f) {
      return opr::attention(
          {f.input({2, 2, 3, 8}), f.input({2, 2, 19, 8}), f.input({2, 2, 19, 8}), f.input({2, 3, 19})},
          {.layout = schema::AttentionLayout::HeadsFirst, .scale = -2});
    },
    [](Fixture& f) {
      return opr::attention(
          {f.input({2, 1, 6, 8}), f.input({150, 2, 3, 8}), f.input({150, 2, 3, 16}), f.input({2, 1, 1, 150})},
          {.scale = 0.5, .keys_first = true});
    },
};

}  // namespace
}  // namespace graven::test
