#include "opr/selection.h"

#include "opr/source.h"
#include "test/support/samples.h"

namespace graven::test {
namespace {

const AddSamples kSamples{
    [](Fixture& f) { return opr::top_k(f.input({3, 40, 2}), 7, 1, false)[0]; },
    [](Fixture& f) {
      return apply<opr::Cumulative>({.axis = 1, .exclusive = true, .reverse = true}, {f.input({3, 9, 2})});
    },
    [](Fixture& f) { return apply<opr::NonZero>({}, {f.input_of(f.random({DType::Bool, {3, 50}}))}); },
    [](Fixture& f) {
      const Var boxes = f.input({2, 30, 4}, 0.2, 1);
      const Vars inputs{boxes, f.input({2, 3, 30}), opr::dim_values(*f.graph, {9}, {}),
                        opr::scalar_like(boxes, 0.25), opr::scalar_like(boxes, -0.5)};
      return apply<opr::NonMaxSuppression>({.centered = true}, inputs, {12});
    },
};

}  // namespace
}  // namespace graven::test
