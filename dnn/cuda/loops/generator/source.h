#pragma once

#include <string>

#include "dnn/cuda/loops/generator/arguments.h"

namespace graven::dnn::cuda {

inline constexpr const char* kLoopKernelName = "fused_loop";

// A kernel whose one parameter holds its addresses and then the numbers of `Slots`, of 8 bytes each.
struct LoopSource {
  struct Address {
    enum class Of : uint8_t { Input, Output, Workspace, Fault };

    Of of;
    size_t index = 0;

    bool operator==(const Address&) const = default;
  };

  std::string text;
  std::vector<Address> addresses;
};

LoopSource print_loop(const LoopForm& form);

}  // namespace graven::dnn::cuda
