#include "base/tensor.h"

#include <cstring>

#include "base/hash.h"

namespace graven {
namespace {

class MemoryStorage final : public Storage {
 public:
  explicit MemoryStorage(std::shared_ptr<const std::byte> data) : data_(std::move(data)) {}
  const std::byte* data() const override { return data_.get(); }

 private:
  std::shared_ptr<const std::byte> data_;
};

}  // namespace

uint64_t Storage::fingerprint(int64_t bytes) const {
  return checksum({data(), static_cast<size_t>(bytes)});
}

Tensor::Tensor(TensorDesc desc, std::shared_ptr<const Storage> storage)
    : desc_(std::move(desc)), storage_(std::move(storage)) {}

Tensor::Tensor(TensorDesc desc, std::shared_ptr<const std::byte> data)
    : Tensor(std::move(desc), std::make_shared<MemoryStorage>(std::move(data))) {}

Tensor Tensor::copy_of(TensorDesc desc, Bytes bytes) {
  require(desc.bytes() == bytes.size(), "{} takes {} bytes, but {} were given", desc, desc.bytes(),
          bytes.size());
  return build(desc, [&](void* data) {
    if (desc.dtype == DType::Bool) {
      std::ranges::transform(bytes, static_cast<bool*>(data),
                             [](std::byte any) { return any != std::byte{0}; });
    } else {
      std::ranges::copy(bytes, static_cast<std::byte*>(data));
    }
  });
}

Tensor Tensor::filled(const TensorDesc& desc, double value) {
  return build(desc, [&](void* data) {
    visit(desc.dtype,
          [&]<class T>(T) { std::fill_n(static_cast<T*>(data), desc.count(), convert<T>(value)); });
  });
}

Tensor Tensor::reshaped(Shape shape) const {
  if (element_count(shape) != count()) fail("cannot view {} as [{}]", desc_, join(shape));
  return {{dtype(), std::move(shape)}, storage_};
}

bool Tensor::operator==(const Tensor& other) const {
  if (desc_ != other.desc_) return false;
  if (storage_ == other.storage_) return true;
  return *this && other && (count() == 0 || std::memcmp(data(), other.data(), desc_.bytes()) == 0);
}

}  // namespace graven
