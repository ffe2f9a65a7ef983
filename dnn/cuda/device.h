#pragma once

#include "dnn/cuda/profile.h"
#include "dnn/device.h"

namespace graven::dnn::cuda {

class Cublas;
class CudnnPlans;
class LoopCache;

// What the libraries keep for each device.
struct Libraries {
  std::string versions;
  std::shared_ptr<Cublas> cublas;
  std::shared_ptr<CudnnPlans> cudnn_plans;
  std::shared_ptr<LoopCache> loops;
};

class CudaDevice final : public Device {
 public:
  // Refuses a device or driver that cannot run our kernels.
  CudaDevice(int ordinal, bool tf32, KernelTable kernels, Libraries libraries);

  std::string identity() const override { return identity_; }
  bool is_host() const override { return false; }
  bool reaches(const void* data) const override;
  Buffer allocate(int64_t bytes) const override;
  std::unique_ptr<Stream> make_stream() const override;

  int ordinal() const { return ordinal_; }
  // 90 stands for compute capability 9.0.
  int architecture() const { return architecture_; }
  bool allows_tf32() const { return tf32_; }
  const Hardware& hardware() const { return profile_.hardware; }
  const GpuProfile& profile() const { return profile_; }
  Cublas& cublas() const { return *libraries_.cublas; }
  CudnnPlans& cudnn_plans() const { return *libraries_.cudnn_plans; }
  LoopCache& loops() const { return *libraries_.loops; }

 private:
  int ordinal_;
  int architecture_ = 0;
  bool tf32_;
  GpuProfile profile_;
  std::string identity_;
  Libraries libraries_;
};

inline const CudaDevice& device_of(const Problem& problem) {
  return *static_cast<const CudaDevice*>(problem.device);
}

// Most kernels that were compiled ahead know every float, but not these.
inline bool has_rare_integers(const Problem& problem) {
  return is_integer(problem.outputs[0].dtype) && is_rare(problem.outputs[0].dtype);
}

inline const GpuProfile& profile_of(const Problem& problem) {
  return device_of(problem).profile();
}

}  // namespace graven::dnn::cuda
