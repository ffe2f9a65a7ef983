#include "test/support/samples.h"

namespace graven::test {

std::vector<Sample>& samples() {
  static std::vector<Sample> all;
  return all;
}

}  // namespace graven::test
