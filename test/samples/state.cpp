#include "opr/state.h"

#include "test/support/samples.h"

namespace graven::test {
namespace {

Var state(Fixture& f) {
  return opr::state(*f.graph, "kept", f.random({f.dtype, {2, 3}}));
}

const AddSamples kSamples{state, [](Fixture& f) { return opr::update(state(f), f.input({2, 3})); }};

}  // namespace
}  // namespace graven::test
