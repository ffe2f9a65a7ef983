#include "base/dtype.h"

namespace graven {

std::string_view schema::to_string(DType dtype) {
  return dtype <= DType::MAX ? row_of(dtype).name : "unknown";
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
template uint64_t load_element(const void*, DType, int64_t);
template void store_element(void*, DType, int64_t, double);
template void store_element(void*, DType, int64_t, int64_t);
template void store_element(void*, DType, int64_t, uint64_t);

}  // namespace graven
