#include "graph/dim.h"

#include <random>

#include "graph/real_dim.h"
#include "test/support/catch.h"

namespace graven::test {
namespace {

const Dim n = Dim::symbol("n");
const Dim h = Dim::symbol("h");

TEST_CASE("equal dimensions have one form") {
  CHECK((n + 1) * (h + 2) == h * n + 2 * n + h + 2);
  CHECK(n + h - n == h);
  CHECK(floor_div(n * h * 768, n * 12) == h * 64);
  CHECK(floor_div((n + 1) * (h + 3), h + 3) == n + 1);
  CHECK(floor_div(floor_div(h - 1, 2), 2) + 1 == floor_div(h + 3, 4));
  CHECK(min(n, INT64_MAX) == n);
  CHECK(max(n, INT64_MIN) == n);
  CHECK(max(n + 1, n) == n + 1);
  CHECK(min(n, h) == min(h, n));
  CHECK(to_string(2 * n - 1) == "2*n - 1");
}

TEST_CASE("only what holds for all symbol values is proved") {
  CHECK(provably_less(n, n + 1));
  CHECK(provably_at_most(0, floor_div(n, 2)));
  CHECK_FALSE(provably_less(0, n));
  CHECK(may_equal(n, h + 1));
  CHECK_FALSE(may_equal(n + 3, 2));
}

TEST_CASE("simplifying never changes a value") {
  using enum Dim::Kind;
  std::mt19937 random(1);
  const auto below = [&](size_t bound) { return static_cast<int64_t>(random() % bound); };
  for (int trial = 0; trial < 2000; ++trial) {
    const Dims values{below(40), below(40)};
    std::vector<std::pair<Dim, Dim>> pool{{n, values[0]}, {h, values[1]}};
    Substitution evaluate;
    evaluate.bind(n, values[0]);
    evaluate.bind(h, values[1]);
    for (int step = 0; step < 5; ++step) {
      const int64_t number = below(13) - 4;
      const auto [a, a_value] = pool[below(pool.size())];
      const auto [b, b_value] =
          below(2) == 0 ? pool[below(pool.size())] : std::pair<Dim, Dim>(number, number);
      const Dim::Kind kind = std::array{Add, Add, Multiply, FloorDivide, FloorDivide, Min, Max}[below(7)];
      if ((kind == FloorDivide && b_value == 0) ||
          std::abs(a_value.value()) + std::abs(b_value.value()) > 1000)
        continue;
      const auto& [dim, value] =
          pool.emplace_back(Dim::apply(kind, a, b), Dim::apply(kind, a_value, b_value));
      INFO(to_string(dim) << " at " << to_string(values));
      REQUIRE((evaluate(dim) == value && dim.lowest() <= value.lowest() && value.highest() <= dim.highest()));
    }
  }
}

TEST_CASE("real terms take the steps of float32, and stay within their bounds") {
  const auto single = [](RealDim real) { return real.rounded_to(DType::Float32); };
  const RealDim real = single(RealDim::from_integer(n));
  const Dim scaled = single(real * 1.3F).to_integer();
  const Dim root = ceil(single(single(sqrt(real)) / -0.7F)).to_integer();
  const Dim ratio = round(single(800 / real)).to_integer();
  CHECK(to_string(scaled) == "int(float32(multiply(float32(real(n)), 1.3)))");
  CHECK((provably_at_most(0, scaled) && provably_at_most(root, 0)));
  for (const int64_t extent : {1, 10, 49, 64, 90, 16777219}) {
    Substitution evaluate;
    evaluate.bind(n, extent);
    const auto x = static_cast<float>(extent);
    CHECK(evaluate(scaled) == static_cast<int64_t>(x * 1.3F));
    CHECK(evaluate(root) == static_cast<int64_t>(std::ceil(std::sqrt(x) / -0.7F)));
    CHECK(evaluate(ratio) == static_cast<int64_t>(std::nearbyint(800 / x)));
    for (const Dim dim : {scaled, root, ratio})
      CHECK((dim.lowest() <= evaluate(dim).lowest() && evaluate(dim).highest() <= dim.highest()));
  }
}

TEST_CASE("dimension arithmetic cannot overflow") {
  CHECK_REFUSED(Dim(INT64_MAX) + 1, "overflows");
  CHECK_REFUSED(n * INT64_MAX * 2, "overflows");
  CHECK_REFUSED(floor_div(n, 0), "divided by zero");
}

}  // namespace
}  // namespace graven::test
