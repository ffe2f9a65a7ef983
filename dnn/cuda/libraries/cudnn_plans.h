#pragma once

#include <map>
#include <mutex>
#include <string>

#include "base/function_ref.h"
#include "dnn/algorithm.h"
#include "dnn/cuda/libraries/cudnn.h"

namespace graven::dnn::cuda {

// One engine, ready to run one operation graph. Any thread may run it.
class CudnnPlan {
 public:
  explicit CudnnPlan(const Descriptor& plan);

  int64_t workspace_bytes() const { return workspace_bytes_; }
  // Each address belongs to the tensor whose id stands at the same place.
  void run(const Call& call, const std::vector<int64_t>& ids, std::span<const void* const> addresses);

 private:
  Descriptor plan_;
  int64_t workspace_bytes_;
  std::mutex mutex_;
};

using CudnnPlanPtr = std::shared_ptr<CudnnPlan>;

struct EngineFilter {
  bool allows_tensor_cores;       // On float32 they mean TF32.
  bool reproducible;              // Only such engines, or only the others.
  bool allows_compiling = false;  // Which takes about a second for each shape.
};

// A device's plans. Building one takes milliseconds, so nodes with the same problem share it.
class CudnnPlans {
 public:
  using Operations = FunctionRef<std::vector<Descriptor>()>;

  // The plan at this place in cuDNN's ranking, or null. `key` stands for the operations and the filter.
  CudnnPlanPtr find(const std::string& key, Operations operations, const EngineFilter& filter, size_t rank);

 private:
  struct Ranking {
    std::vector<Descriptor> untried;  // Engine configurations, the best last.
    std::vector<CudnnPlanPtr> plans;
  };

  std::vector<Descriptor> rank_engines(const std::vector<Descriptor>& operations,
                                       const EngineFilter& filter) const;

  std::mutex mutex_;
  CudnnHandle handle_;
  std::map<std::string, Ranking> rankings_;
};

}  // namespace graven::dnn::cuda
