#include "runtime/planning/order_steps.h"

#include <random>

#include "test/support/catch.h"

namespace graven::test {
namespace {

using runtime::StepOrder;
using Steps = std::vector<size_t>;

StepOrder::Accesses copying(int64_t from, int64_t to) {
  return {{from, 8, false}, {to, 8, true}};
}

TEST_CASE("a step waits only for the steps that it must") {
  StepOrder order;
  CHECK(order.add(copying(0, 8)).empty());
  CHECK(order.add(copying(8, 16)) == Steps{0});
  CHECK(order.add(copying(8, 24)) == Steps{0});
  CHECK(order.add(copying(0, 32)).empty());
  CHECK(order.add(copying(40, 8)) == Steps{2, 1});
  CHECK(order.add({{12, 0, true}}).empty());
}

TEST_CASE("the parts of one concat are written side by side") {
  const auto part = [](size_t concat) {
    return runtime::Alias{.kind = runtime::Alias::Kind::Part, .step = concat};
  };
  const std::array parts{part(5), part(5), part(9)};
  StepOrder order;
  CHECK(order.add({{0, 8, true, parts.data()}}).empty());
  CHECK(order.add({{0, 8, true, &parts[1]}}).empty());
  CHECK(order.add({{0, 8, false, &parts[1]}}) == Steps{1});
  CHECK(order.add({{0, 8, true, &parts[2]}}) == Steps{2, 0});
}

TEST_CASE("in a long plan, a step follows all that wrote where it reads or writes") {
  constexpr size_t kSteps = 600, kPlaces = 200;
  std::mt19937 random(1);
  StepOrder order;
  std::vector<std::bitset<kSteps>> follows(kSteps);
  std::vector<std::bitset<kSteps>> writers(kPlaces);
  for (size_t step = 0; step < kSteps; ++step) {
    const size_t from = random() % kPlaces;
    const size_t to = random() % kPlaces;
    for (size_t earlier : order.add(copying(static_cast<int64_t>(from * 8), static_cast<int64_t>(to * 8))))
      (follows[step] |= follows[earlier]).set(earlier);
    CHECK(((writers[from] | writers[to]) & ~follows[step]).none());
    writers[to].set(step);
  }
}

}  // namespace
}  // namespace graven::test
