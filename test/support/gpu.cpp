#include "test/support/gpu.h"

#include <cstdlib>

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

}  // namespace graven::test
