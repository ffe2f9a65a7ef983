#pragma once

#include <cudnn_graph.h>

#include <memory>
#include <span>
#include <vector>

#include "dnn/cuda/queue.h"

// Owners for the objects of cuDNN's back-end API.
namespace graven::dnn::cuda {

void check(cudnnStatus_t status, const char* action);

using CudnnHandle = std::shared_ptr<cudnnContext>;

CudnnHandle make_cudnn_handle();

// Copies share the descriptor, and it keeps alive those that were set in it.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type);

  template <class T>
  Descriptor& set(Name name, cudnnBackendAttributeType_t type, std::span<const T> values) {
    check(cudnnBackendSetAttribute(get(), name, type, std::ssize(values),
                                   static_cast<const void*>(values.data())),
          "setting an attribute");
    return *this;
  }
  template <class T>
  Descriptor& set(Name name, cudnnBackendAttributeType_t type, const T& value) {
    return set(name, type, std::span<const T>(&value, 1));
  }
  Descriptor& set(Name name, const std::vector<int64_t>& values) {
    return set(name, CUDNN_TYPE_INT64, std::span(values));
  }
  Descriptor& set(Name name, const std::vector<Descriptor>& parts);
  Descriptor& set(Name name, const Descriptor& part) { return set(name, std::vector{part}); }

  Descriptor& finalize();
  // False if cuDNN does not support what it describes.
  bool try_finalize();

  // At most `limit` of them.
  template <class T>
  std::vector<T> values(Name name, cudnnBackendAttributeType_t type, int64_t limit = 1) const {
    std::vector<T> result(limit);
    result.resize(read(name, type, limit, result.data()));
    return result;
  }
  std::vector<Descriptor> parts(Name name, cudnnBackendDescriptorType_t type, int64_t limit = 1) const;

  cudnnBackendDescriptor_t get() const { return state_->descriptor; }

 private:
  struct State {
    State() = default;
    State(const State&) = delete;
    State& operator=(const State&) = delete;
    ~State();

    cudnnBackendDescriptor_t descriptor = nullptr;
    int ordinal = 0;  // Of the device that it was made on.
    std::vector<Descriptor> used;
  };

  int64_t read(Name name, cudnnBackendAttributeType_t type, int64_t limit, void* values) const;

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

// Of a float type.
cudnnDataType_t cudnn_type_of(DType dtype);

// It has yet to be finalized.
Descriptor describe_tensor(int64_t id, cudnnDataType_t type, const std::vector<int64_t>& extents,
                           const std::vector<int64_t>& strides);

}  // namespace graven::dnn::cuda
