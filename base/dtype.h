#pragma once

#include <cstdint>
#include <limits>
#include <string_view>
#include <type_traits>

#include "base/error.h"
#include "base/half.h"
#include "base/text.h"
#include "schema/dtype.h"

namespace graven {

using schema::DType;

namespace schema {
std::string_view to_string(DType dtype);
}

// Calls `action` with a value of the C++ type that stores `dtype`.
template <class Action>
constexpr decltype(auto) visit(DType dtype, Action&& action) {
  switch (dtype) {
    case DType::Float32: return action(float{});
    case DType::Float16: return action(Half{});
    case DType::Float64: return action(double{});
    case DType::Int8: return action(int8_t{});
    case DType::UInt8: return action(uint8_t{});
    case DType::Int32: return action(int32_t{});
    case DType::Int64: return action(int64_t{});
    case DType::Bool: return action(bool{});
  }
  fail("unknown dtype {}", static_cast<int>(dtype));
}

template <class T>
constexpr DType dtype_of() {
  int index = 0;
  while (!visit(static_cast<DType>(index), []<class U>(U) { return std::is_same_v<T, U>; })) ++index;
  return static_cast<DType>(index);
}

constexpr int64_t size_of(DType dtype) {
  return visit(dtype, [](auto value) { return static_cast<int64_t>(sizeof(value)); });
}

constexpr bool is_float(DType dtype) {
  return dtype == DType::Float32 || dtype == DType::Float16 || dtype == DType::Float64;
}

constexpr bool is_integer(DType dtype) {
  return !is_float(dtype) && dtype != DType::Bool;
}

// What Cast means. A float becomes an integer by truncation, NaN as 0; narrowing an integer wraps.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, Half>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Half>) {
    return Half(static_cast<double>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    using Wide = std::conditional_t<sizeof(To) == 8, int64_t, int32_t>;
    using Limits = std::numeric_limits<Wide>;
    if (std::isnan(value)) return 0;
    if (value >= static_cast<From>(Limits::max())) return static_cast<To>(Limits::max());
    if (value <= static_cast<From>(Limits::min())) return static_cast<To>(Limits::min());
    return static_cast<To>(static_cast<Wide>(value));
  } else {
    return static_cast<To>(value);
  }
}

// One element of an array whose type is known only at run time. T is double or int64_t.
template <class T>
T load_element(const void* data, DType dtype, int64_t index);
template <class T>
void store_element(void* data, DType dtype, int64_t index, T value);

}  // namespace graven

template <>
struct fmt::formatter<graven::DType> : graven::ToStringFormatter {};
