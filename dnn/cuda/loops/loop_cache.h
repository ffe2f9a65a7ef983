#pragma once

#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "dnn/cuda/loops/generator/compiler.h"
#include "dnn/cuda/loops/generator/source.h"
#include "dnn/cuda/status.h"

namespace graven::dnn::cuda {

class CudaDevice;

// A generated kernel, which compiles in the background.
class LoopProgram {
 public:
  LoopProgram(std::vector<LoopSource::Address> addresses, std::future<std::string> binary)
      : addresses_(std::move(addresses)), binary_(std::move(binary)) {}

  const std::vector<LoopSource::Address>& addresses() const { return addresses_; }
  // The first call waits for the compiler, and loads the result.
  cudaKernel_t kernel();

 private:
  std::vector<LoopSource::Address> addresses_;
  std::shared_future<std::string> binary_;
  std::mutex mutex_;
  std::unique_ptr<CUlib_st, Destroy<cudaLibraryUnload>> library_{nullptr, {.ordinal = 0}};
  cudaKernel_t kernel_ = nullptr;
};

// What a device remembers of its fused loops. Any number of threads may use it.
class LoopCache {
 public:
  // Equal fusions, such as those of a transformer's layers, share one.
  struct Loop {
    ScheduledNest scheduled;
    // Set by `start_compiling`.
    Shape numbers;
    std::shared_ptr<LoopProgram> program;
  };

  // Null if schedule_fusion refuses it.
  std::shared_ptr<Loop> find(const Fusion& fusion);
  // Does not wait, so the kernels of a plan compile side by side.
  void start_compiling(Loop& loop, const CudaDevice& device);

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<Loop>> recent_loops_;
  std::shared_ptr<const Compiler> compiler_;
  std::map<LoopForm, std::shared_ptr<LoopProgram>> programs_;
};

}  // namespace graven::dnn::cuda
