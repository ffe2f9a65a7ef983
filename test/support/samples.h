#pragma once

#include <functional>

#include "test/support/fixture.h"

namespace graven::test {

// Builds one node, with a param that is not the default, on inputs and constants of the fixture.
using Sample = std::function<Var(Fixture&)>;

// Every operator has a sample for each of its input counts. Table-driven tests take them all through dump and
// load, shallow copy, and every algorithm of every device.
std::vector<Sample>& samples();

// A file in test/samples/ defines one of these.
struct AddSamples {
  AddSamples(std::initializer_list<Sample> more) { samples().insert(samples().end(), more); }
};

}  // namespace graven::test
