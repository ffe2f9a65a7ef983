#pragma once

#include "dnn/device.h"
#include "test/support/catch.h"

namespace graven::test {

// The first GPU, or null if there is none to use. With GRAVEN_REQUIRE_GPU set, having none is an error.
const dnn::DevicePtr& gpu();
// Whether it is a Hopper GPU, and the plug-in has our kernels for one.
bool has_warpgroups();

}  // namespace graven::test

#define SKIP_WITHOUT_HOPPER()                                     \
  SKIP_WITHOUT_GPU();                                             \
  if (!has_warpgroups()) {                                        \
    WARN("skipped: the GPU does not run the kernels for Hopper"); \
    return;                                                       \
  }

#define SKIP_WITHOUT_GPU()                   \
  if (!gpu()) {                              \
    WARN("skipped: there is no usable GPU"); \
    return;                                  \
  }
