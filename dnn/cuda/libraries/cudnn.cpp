#include "dnn/cuda/libraries/cudnn.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/log.h"
#include "dnn/cuda/status.h"

namespace graven::dnn::cuda {
namespace {

std::string describe_failure(cudnnStatus_t status, const char* action) {
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size());
  return fmt::format("cuDNN failed while {}: {} {}", action, cudnnGetErrorString(status), detail.data());
}

void warn_on_failure(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) log::warning(describe_failure(status, "releasing an object"));
}

std::vector<cudnnBackendDescriptor_t> handles_of(const std::vector<Descriptor>& descriptors) {
  std::vector<cudnnBackendDescriptor_t> handles(descriptors.size());
  std::ranges::transform(descriptors, handles.begin(), &Descriptor::get);
  return handles;
}

}  // namespace

void check(cudnnStatus_t status, const char* action) {
  if (status != CUDNN_STATUS_SUCCESS) fail("{}", describe_failure(status, action));
}

CudnnHandle make_cudnn_handle() {
  cudnnHandle_t handle = nullptr;
  check(cudnnCreate(&handle), "starting");
  return {handle, [ordinal = current_device()](cudnnHandle_t made) {
            const DeviceScope scope(ordinal, std::nothrow);
            warn_on_failure(cudnnDestroy(made));
          }};
}

Descriptor::State::~State() {
  if (descriptor == nullptr) return;
  const DeviceScope scope(ordinal, std::nothrow);
  warn_on_failure(cudnnBackendDestroyDescriptor(descriptor));
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  state_->ordinal = current_device();
  check(cudnnBackendCreateDescriptor(type, &state_->descriptor), "creating a descriptor");
}

Descriptor& Descriptor::set(Name name, const std::vector<Descriptor>& parts) {
  state_->used.insert(state_->used.end(), parts.begin(), parts.end());
  const std::vector<cudnnBackendDescriptor_t> handles = handles_of(parts);
  return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::span(handles));
}

Descriptor& Descriptor::finalize() {
  check(cudnnBackendFinalize(get()), "finalizing a descriptor");
  return *this;
}

bool Descriptor::try_finalize() {
  const cudnnStatus_t status = cudnnBackendFinalize(get());
  const auto category = CUDNN_STATUS_CATEGORY(status);
  if (category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM) {
    log::debug(describe_failure(status, "looking for an engine"));
    return false;
  }
  check(status, "looking for an engine");
  return true;
}

int64_t Descriptor::read(Name name, cudnnBackendAttributeType_t type, int64_t limit, void* values) const {
  int64_t count = 0;
  check(cudnnBackendGetAttribute(get(), name, type, limit, &count, values), "reading an attribute");
  return std::min(count, limit);
}

std::vector<Descriptor> Descriptor::parts(Name name, cudnnBackendDescriptorType_t type, int64_t limit) const {
  std::vector<Descriptor> result;
  while (std::ssize(result) < limit) result.emplace_back(type).state_->used.push_back(*this);
  std::vector<cudnnBackendDescriptor_t> handles = handles_of(result);
  const int64_t count = read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, limit, static_cast<void*>(handles.data()));
  result.erase(result.begin() + count, result.end());
  return result;
}

cudnnDataType_t cudnn_type_of(DType dtype) {
  switch (dtype) {
    case DType::Float16: return CUDNN_DATA_HALF;
    case DType::BFloat16: return CUDNN_DATA_BFLOAT16;
    case DType::Float32: return CUDNN_DATA_FLOAT;
    default: return CUDNN_DATA_DOUBLE;
  }
}

Descriptor describe_tensor(int64_t id, cudnnDataType_t type, const std::vector<int64_t>& extents,
                           const std::vector<int64_t>& strides) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, extents)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, int64_t{kVectorBytes});
}

}  // namespace graven::dnn::cuda
