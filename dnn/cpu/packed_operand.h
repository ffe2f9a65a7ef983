#pragma once

#include <functional>
#include <string>

#include "dnn/cpu/host_device.h"

namespace graven::dnn::cpu {

// An operand that a kernel reads in a layout of its own: packed once if it is a constant, else on each run.
class PackedOperand {
 public:
  // Packs part `index` of the operand. `packed` is the start of the whole.
  using PackPart = std::function<void(const float* source, int64_t index, float* packed)>;

  PackedOperand() = default;
  PackedOperand(const Problem& problem, size_t input, std::string layout, int64_t floats, int64_t parts,
                PackPart pack_part, WorkspaceLayout& workspace);

  void prepare(Weights& weights, Stream& stream);
  const float* get(const Call& call) const;

 private:
  void pack(const float* source, float* packed, Stream& stream) const;

  size_t input_ = 0;
  bool is_constant_ = false;
  std::string layout_;
  int64_t floats_ = 0, parts_ = 0;
  PackPart pack_part_;
  WorkspaceLayout::Part<float> scratch_;
  const float* packed_ = nullptr;
};

}  // namespace graven::dnn::cpu
