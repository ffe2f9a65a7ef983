#pragma once

#include <array>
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

struct DTypeRow {
  std::string_view name;
  int bits;
  bool is_float;
  DType accumulator;  // What sums of it are taken in.
  // Most kernels know nothing of it: they never see it, unless their algorithm `takes_rare_dtypes`.
  bool is_rare = false;
};

// In the order of DType.
inline constexpr std::array<DTypeRow, static_cast<size_t>(DType::MAX) + 1> kDTypes{{
    {"float32", 32, true, DType::Float32},
    {"float16", 16, true, DType::Float32},
    {"float64", 64, true, DType::Float64},
    {"int8", 8, false, DType::Int64},
    {"uint8", 8, false, DType::Int64},
    {"int32", 32, false, DType::Int64},
    {"int64", 64, false, DType::Int64},
    {"bool", 8, false, DType::Int64},
    {"bfloat16", 16, true, DType::Float32, true},
    {"int16", 16, false, DType::Int64, true},
    {"uint16", 16, false, DType::Int64, true},
    {"uint32", 32, false, DType::Int64, true},
    {"uint64", 64, false, DType::UInt64, true},
}};

constexpr const DTypeRow& row_of(DType dtype) {
  if (dtype > DType::MAX) fail("unknown dtype {}", static_cast<int>(dtype));
  return kDTypes[static_cast<size_t>(dtype)];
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
    case DType::BFloat16: return action(BFloat16{});
    case DType::Int16: return action(int16_t{});
    case DType::UInt16: return action(uint16_t{});
    case DType::UInt32: return action(uint32_t{});
    case DType::UInt64: return action(uint64_t{});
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
  return row_of(dtype).bits / 8;
}

constexpr bool is_float(DType dtype) {
  return row_of(dtype).is_float;
}

// float16 or bfloat16.
constexpr bool is_narrow_float(DType dtype) {
  return is_float(dtype) && size_of(dtype) == 2;
}

constexpr DType accumulator_of(DType dtype) {
  return row_of(dtype).accumulator;
}

constexpr bool is_rare(DType dtype) {
  return row_of(dtype).is_rare;
}

constexpr bool is_integer(DType dtype) {
  return !is_float(dtype) && dtype != DType::Bool;
}

constexpr bool is_unsigned(DType dtype) {
  return row_of(dtype).name.starts_with("uint");
}

// What Cast means. A float becomes an integer by truncation, NaN as 0; narrowing an integer wraps.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, Half> || std::is_same_v<From, BFloat16>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Half>) {
    return Half(static_cast<double>(value));
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return BFloat16(static_cast<std::conditional_t<std::is_same_v<From, float>, float, double>>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    using Wide = std::conditional_t<sizeof(To) == 8 || std::is_same_v<To, uint32_t>, int64_t, int32_t>;
    using Limits = std::numeric_limits<Wide>;
    if (std::isnan(value)) return 0;
    if constexpr (std::is_same_v<To, uint64_t>) {
      if (value >= 0x1p63) return value >= 0x1p64 ? UINT64_MAX : static_cast<To>(value);
    }
    if (value >= static_cast<From>(Limits::max())) return static_cast<To>(Limits::max());
    if (value <= static_cast<From>(Limits::min())) return static_cast<To>(Limits::min());
    return static_cast<To>(static_cast<Wide>(value));
  } else {
    return static_cast<To>(value);
  }
}

// One element of an array whose type is known only at run time. T is double, int64_t or uint64_t.
template <class T>
T load_element(const void* data, DType dtype, int64_t index);
template <class T>
void store_element(void* data, DType dtype, int64_t index, T value);

}  // namespace graven

template <>
struct fmt::formatter<graven::DType> : graven::ToStringFormatter {};
