#pragma once

#include <functional>

#include "test/support/fixture.h"

namespace graven::test {

struct RewriteCase {
  std::string name;
  std::function<Vars(Fixture&)> build;
  // What the pipeline leaves, without views. An Elemwise goes by its mode.
  std::string steps;
};

// Checks each case's structure, and that its values are those of the graph as it was built.
void check_rewrites(const std::vector<RewriteCase>& cases);

}  // namespace graven::test
