#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "base/memory.h"
#include "base/shape.h"

namespace graven {

// Read-only bytes, and whatever keeps them alive.
class Storage {
 public:
  virtual ~Storage() = default;
  // Storage in a file checks its checksum on the first call.
  virtual const std::byte* data() const = 0;
  // Of the first `bytes`. Storage in a file knows that of its whole without reading it.
  virtual uint64_t fingerprint(int64_t bytes) const;
  // A hint that the bytes were copied elsewhere and need not stay in memory.
  virtual void release_pages() const {}
};

// An immutable dense tensor on the host. Copies share their storage.
class Tensor {
 public:
  Tensor() = default;
  Tensor(TensorDesc desc, std::shared_ptr<const Storage> storage);
  Tensor(TensorDesc desc, std::shared_ptr<const std::byte> data);

  // `fill` receives the uninitialised elements as void*.
  template <class Fill>
  static Tensor build(TensorDesc desc, Fill&& fill) {
    Buffer buffer = allocate_host(desc.bytes());
    fill(static_cast<void*>(buffer.get()));
    return {std::move(desc), std::move(buffer)};
  }

  static Tensor copy_of(TensorDesc desc, Bytes bytes);
  static Tensor filled(const TensorDesc& desc, double value);

  template <class T>
  static Tensor of(Shape shape, const std::vector<T>& values) {
    return copy_of({dtype_of<T>(), std::move(shape)}, std::as_bytes(std::span(values)));
  }

  explicit operator bool() const { return storage_ != nullptr; }
  const TensorDesc& desc() const { return desc_; }
  DType dtype() const { return desc_.dtype; }
  const Shape& shape() const { return desc_.shape; }
  int64_t count() const { return desc_.count(); }
  const std::shared_ptr<const Storage>& storage() const { return storage_; }

  const std::byte* data() const { return storage_->data(); }
  Bytes bytes() const { return {data(), static_cast<size_t>(desc_.bytes())}; }

  // The elements converted to T, which is double or int64_t.
  template <class T>
  std::vector<T> to_vector() const {
    std::vector<T> values(count());
    const std::byte* stored = data();
    for (size_t i = 0; i < values.size(); ++i) values[i] = load_element<T>(stored, dtype(), i);
    return values;
  }

  Tensor reshaped(Shape shape) const;

  // Bitwise, so -0.0 differs from 0.0 and a NaN equals itself.
  bool operator==(const Tensor& other) const;

 private:
  TensorDesc desc_;
  std::shared_ptr<const Storage> storage_;
};

using Tensors = std::vector<Tensor>;

}  // namespace graven
