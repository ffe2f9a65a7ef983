#pragma once

#include "test/support/fixture.h"

namespace graven::test {

// A copy of a node of `source` in `target`. Its float operands become inputs with the values that they have
// in `source`, which this finishes; the others become constants.
const Node& isolate(Fixture& source, const Node& node, Fixture& target);

}  // namespace graven::test
