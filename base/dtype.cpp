#include "base/dtype.h"

#include <array>

namespace graven {

std::string_view schema::to_string(DType dtype) {
  static constexpr std::array kNames = {"float32", "float16", "float64", "int8",
                                        "uint8",   "int32",   "int64",   "bool"};
  static_assert(kNames.size() == static_cast<size_t>(DType::MAX) + 1);
  return dtype <= DType::MAX ? kNames[static_cast<size_t>(dtype)] : "unknown";
}

template <class T>
T load_element(const void* data, DType dtype, int64_t index) {
  // A caller's bool may be any byte.
  if (dtype == DType::Bool) return static_cast<const uint8_t*>(data)[index] != 0 ? 1 : 0;
  return visit(dtype,
               [&]<class Stored>(Stored) { return convert<T>(static_cast<const Stored*>(data)[index]); });
}

template <class T>
void store_element(void* data, DType dtype, int64_t index, T value) {
  visit(dtype, [&]<class Stored>(Stored) { static_cast<Stored*>(data)[index] = convert<Stored>(value); });
}

template double load_element(const void*, DType, int64_t);
template int64_t load_element(const void*, DType, int64_t);
template void store_element(void*, DType, int64_t, double);
template void store_element(void*, DType, int64_t, int64_t);

}  // namespace graven
