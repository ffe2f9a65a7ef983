#include "base/shape.h"
#include "test/support/catch.h"

namespace graven::test {
namespace {

TEST_CASE("every float16 survives the trip through float") {
  int changed = 0;
  for (int bits = 0; bits < 1 << 16; ++bits) {
    const auto value = static_cast<float>(std::bit_cast<Half>(static_cast<uint16_t>(bits)));
    changed += std::isnan(value) ? !std::isnan(static_cast<float>(Half(value))) : Half(value).bits != bits;
  }
  CHECK(changed == 0);
}

TEST_CASE("float16 rounds to nearest, ties to even") {
  CHECK(Half(1 + 0x1p-11).bits == 0x3c00);
  CHECK(Half(1 + 0x1p-11 + 0x1p-40).bits == 0x3c01);
  CHECK(Half(1 + 3 * 0x1p-11).bits == 0x3c02);
  CHECK(Half(0x1p-25).bits == 0);
  CHECK(Half(65519.9).bits == 0x7bff);
  CHECK(Half(-65520.0).bits == 0xfc00);
}

TEST_CASE("conversion to an integer is defined for every float") {
  CHECK(convert<int32_t>(-2.9F) == -2);
  CHECK(convert<int32_t>(NAN) == 0);
  CHECK(convert<int32_t>(1e30F) == INT32_MAX);
  CHECK(convert<int64_t>(-INFINITY) == INT64_MIN);
  CHECK(convert<bool>(0.25F));
}

TEST_CASE("element counts cannot overflow") {
  CHECK(element_count(Shape{3, 0, 5}) == 0);
  CHECK_REFUSED(element_count(Shape{1L << 32, 1L << 32}), "exceeds the limit");
  CHECK_REFUSED(element_count(Shape{0, 1L << 32, 1L << 32}), "exceeds the limit");
  CHECK_REFUSED(element_count(Shape{2, -1}), "negative");
}

}  // namespace
}  // namespace graven::test
