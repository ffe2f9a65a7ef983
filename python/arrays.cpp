#include "python/bindings.h"

namespace graven::python {
namespace {

nb::dlpack::dtype to_dlpack(DType dtype) {
  using enum nb::dlpack::dtype_code;
  const auto integer = is_unsigned(dtype) ? UInt : Int;
  const auto real = dtype == DType::BFloat16 ? Bfloat : Float;
  const auto code = is_integer(dtype) ? integer : is_float(dtype) ? real : Bool;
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

nb::object as_bfloat16(nb::handle owner) {
  const auto bits = nb::cast<Array>(owner, /*convert=*/false);
  require(desc_of(bits).dtype == DType::UInt16, "the bits of bfloat16 must be uint16");
  const std::vector<size_t> shape(bits.shape_ptr(), bits.shape_ptr() + bits.ndim());
  return nb::ndarray<nb::ro>(bits.data(), shape.size(), shape.data(), owner, nullptr,
                             to_dlpack(DType::BFloat16))
      .cast();
}

nb::object array_at(uintptr_t address, const std::string& dtype, const std::vector<size_t>& shape,
                    bool is_on_gpu) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return nb::ndarray<nb::array_api>(reinterpret_cast<void*>(address), shape.size(), shape.data(),
                                    nb::handle(), nullptr, to_dlpack(dtype_named(dtype)),
                                    is_on_gpu ? nb::device::cuda::value : nb::device::cpu::value)
      .cast(nb::rv_policy::reference);
}

nb::object to_numpy(Tensor tensor) {
  // NumPy takes no bfloat16 through DLPack.
  if (tensor.dtype() == DType::BFloat16) {
    const nb::object bfloat16 = nb::module_::import_("graven._values").attr("numpy_dtype")("bfloat16");
    return to_numpy({{DType::UInt16, tensor.shape()}, tensor.storage()}).attr("view")(bfloat16);
  }
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::dlpack::dtype dtype = to_dlpack(tensor.dtype());
  void* data = const_cast<std::byte*>(tensor.data());
  const nb::capsule owner(new Tensor(std::move(tensor)),
                          [](void* kept) noexcept { delete static_cast<Tensor*>(kept); });
  return nb::ndarray<nb::numpy>(data, shape.size(), shape.data(), owner, nullptr, dtype).cast();
}

}  // namespace graven::python
