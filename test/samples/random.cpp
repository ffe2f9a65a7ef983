#include "opr/random.h"

#include "opr/source.h"
#include "test/support/samples.h"

namespace graven::test {
namespace {

Var numbers(Fixture& f, schema::Distribution distribution) {
  return apply<opr::Random>({.distribution = distribution, .dtype = accumulator_of(f.dtype)},
                            {f.input_of(Tensor::of<int64_t>({2}, {-77, 3}))}, {7, 33});
}

const AddSamples kSamples{
    [](Fixture& f) { return f.graph->add<opr::RandomKey>({.sequence = 5}, {}).output(); },
    [](Fixture& f) { return numbers(f, schema::Distribution::Normal); },
    [](Fixture& f) { return numbers(f, schema::Distribution::Uniform); },
    [](Fixture& f) {
      const Var x = f.input_of(f.random({accumulator_of(f.dtype), {7, 33}}));
      return apply<opr::Dropout>(
          {}, {f.constant(Tensor::of<int64_t>({2}, {5, 9})), x, opr::scalar_like(x, 0.375)});
    },
};

}  // namespace
}  // namespace graven::test
