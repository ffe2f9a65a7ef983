#include "python/bindings.h"

namespace graven::python {
namespace {

nb::dlpack::dtype to_dlpack(DType dtype) {
  using enum nb::dlpack::dtype_code;
  const auto integer = dtype == DType::UInt8 ? UInt : Int;
  const auto code = is_integer(dtype) ? integer : is_float(dtype) ? Float : Bool;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

std::string supported_dtypes() {
  return join(schema::EnumValuesDType());
}

}  // namespace

DType dtype_named(const std::string& name) {
  for (DType dtype : schema::EnumValuesDType()) {
    if (to_string(dtype) == name) return dtype;
  }
  fail("the type {} is not one of {}", name, supported_dtypes());
}

TensorDesc desc_of(const Array& array) {
  for (DType dtype : schema::EnumValuesDType()) {
    if (to_dlpack(dtype) == array.dtype())
      return {dtype, {array.shape_ptr(), array.shape_ptr() + array.ndim()}};
  }
  fail("its type is not one of {}", supported_dtypes());
}

Tensor copy_of(const Array& array) {
  require(array.device_type() == nb::device::cpu::value, "a constant must be in the host's memory");
  return Tensor::copy_of(desc_of(array), {static_cast<const std::byte*>(array.data()), array.nbytes()});
}

nb::object to_numpy(Tensor tensor) {
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::dlpack::dtype dtype = to_dlpack(tensor.dtype());
  void* data = const_cast<std::byte*>(tensor.data());
  const nb::capsule owner(new Tensor(std::move(tensor)),
                          [](void* kept) noexcept { delete static_cast<Tensor*>(kept); });
  return nb::ndarray<nb::numpy>(data, shape.size(), shape.data(), owner, nullptr, dtype).cast();
}

}  // namespace graven::python
