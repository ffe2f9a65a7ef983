#pragma once

#include "dnn/cuda/queue.h"
#include "dnn/device.h"

namespace graven::dnn::cuda {

class Cublas;
class CudnnPlans;

class CudaDevice final : public Device {
 public:
  // Refuses a device, driver or cuDNN that cannot run our kernels.
  CudaDevice(int ordinal, bool tf32);

  std::string identity() const override { return identity_; }
  bool is_host() const override { return false; }
  bool reaches(const void* data) const override;
  Buffer allocate(int64_t bytes) const override;
  std::unique_ptr<Stream> make_stream() const override;
  const Algorithms& algorithms() const override;
  Fusion fuse(std::span<const Problem> chain) const override;
  Fusion fuse_keeping(std::span<const Problem> chain, size_t kept) const override;

  int ordinal() const { return ordinal_; }
  bool allows_tf32() const { return tf32_; }
  const Hardware& hardware() const { return hardware_; }
  Cublas& cublas() const { return *cublas_; }
  CudnnPlans& cudnn_plans() const { return *cudnn_plans_; }

 private:
  int ordinal_;
  bool tf32_;
  Hardware hardware_;
  std::string identity_;
  std::shared_ptr<Cublas> cublas_;
  std::shared_ptr<CudnnPlans> cudnn_plans_;
};

inline const CudaDevice& device_of(const Problem& problem) {
  return *static_cast<const CudaDevice*>(problem.device);
}

}  // namespace graven::dnn::cuda
