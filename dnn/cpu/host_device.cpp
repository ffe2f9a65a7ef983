#include "dnn/cpu/host_device.h"

#include <chrono>
#include <cstring>

#include "dnn/cpu/fused/gated.h"
#include "dnn/cpu/fused/pointwise.h"
#include "dnn/cpu/fused/separable.h"
#include "dnn/cpu/gemm/tiles_simd.h"
#include "dnn/cpu/processor.h"

namespace graven::dnn::cpu {

void HostStream::copy(void* to, const void* from, int64_t bytes) {
  if (bytes > 0) std::memmove(to, from, bytes);
}

double HostStream::time(FunctionRef<void()> enqueue) {
  const auto start = std::chrono::steady_clock::now();
  enqueue();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

Fusion HostDevice::fuse(std::span<const Problem> chain) const {
  if (name_ != "cpu") return {};
  for (const auto rule : {fuse_separable_chain, fuse_gated_convolution, fuse_pointwise_chain}) {
    if (Fusion fusion = rule(chain); fusion.kernel) return fusion;
  }
  return {};
}

Fusion HostDevice::fuse_keeping(std::span<const Problem> chain, size_t kept) const {
  return name_ == "cpu" ? fuse_averaged_depthwise(chain, kept) : Fusion();
}

std::string HostDevice::identity() const {
  return fmt::format("{}: {}, {}, {} threads", name_, processor_name(), simd::gemm_kernels().target,
                     threads_);
}

}  // namespace graven::dnn::cpu
