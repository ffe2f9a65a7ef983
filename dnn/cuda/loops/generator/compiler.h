#pragma once

#include <string>

#include "dnn/cuda/loops/generator/cores.h"
#include "dnn/cuda/loops/generator/disk_cache.h"

namespace graven::dnn::cuda {

// NVRTC behind a disk cache. It needs no GPU and no toolkit, and any number of threads may use it.
// One for each core compiles at a time.
class Compiler {
 public:
  // 90 stands for compute capability 9.0.
  Compiler(int architecture, DiskCache cache);

  // A cubin, or PTX for a GPU that is newer than NVRTC.
  std::string compile(const std::string& source) const;

 private:
  std::string run_nvrtc(const std::string& source) const;

  DiskCache cache_;
  mutable Cores cores_;
  bool is_native_;
  std::string target_option_;
  std::string fingerprint_;  // Of all but the source that the result depends on.
};

}  // namespace graven::dnn::cuda
