#include "opr/sorting.h"

#include "test/support/samples.h"

namespace graven::test {
namespace {

const AddSamples kSamples{
    [](Fixture& f) {
      return apply<opr::SortRows>({}, {f.input_of(f.random({DType::Int8, {150, 3}}, -2, 2))});
    },
    [](Fixture& f) { return apply<opr::SortRows>({}, {f.input({77, 1})}); },
};

}  // namespace
}  // namespace graven::test
