#include "test/support/gpu.h"

#include <cstdlib>

#include "opr/matmul.h"
#include "test/support/algorithms.h"

namespace graven::test {

const dnn::DevicePtr& gpu() {
  // Never freed: at exit, the CUDA libraries may go first.
  static const auto& device = *new dnn::DevicePtr([]() -> dnn::DevicePtr {
    try {
      return dnn::open_device({"cuda"});
    } catch (const Error&) {
      if (std::getenv("GRAVEN_REQUIRE_GPU") != nullptr) throw;
      return nullptr;
    }
  }());
  return device;
}

bool has_warpgroups() {
  Fixture f(DType::Float16);
  return check_on_gpu(f, opr::matmul(f.input({1, 8}), f.weight({8, 8}))).contains("gemm_64x32");
}

}  // namespace graven::test
