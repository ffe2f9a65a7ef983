#pragma once

#include <functional>
#include <string>

#include "dnn/cpu/host_device.h"

namespace graven::dnn::cpu {

// An operand that a kernel reads in a layout of its own: packed once if it is a constant, else on each run.
class PackedOperand {
 public:
  PackedOperand() = default;
  // pack_part(const T* source, int64_t index, T* packed) packs one part; `packed` is the start of the whole,
  // which has `count` elements.
  template <class PackPart>
  PackedOperand(const Problem& problem, size_t input, std::string layout, int64_t count, int64_t parts,
                PackPart pack_part, WorkspaceLayout& workspace)
      : input_(input), is_constant_(problem.is_constant(input)), layout_(std::move(layout)), parts_(parts) {
    adopt(std::function(std::move(pack_part)), count);
    scratch_ = workspace.add<std::byte>(is_constant_ ? 0 : bytes_);
  }

  void prepare(Weights& weights, Stream& stream);
  template <class T = float>
  const T* get(const Call& call) const {
    return static_cast<const T*>(is_constant_ ? packed_
                                              : pack(call.inputs[input_], scratch_.in(call), call.stream));
  }

 private:
  template <class From, class To>
  void adopt(const std::function<void(const From*, int64_t, To*)>& typed, int64_t count) {
    bytes_ = count * int64_t{sizeof(To)};
    pack_part_ = [typed](const void* source, int64_t index, void* packed) {
      typed(static_cast<const From*>(source), index, static_cast<To*>(packed));
    };
  }
  const void* pack(const void* source, void* packed, Stream& stream) const;

  size_t input_ = 0;
  bool is_constant_ = false;
  std::string layout_;
  int64_t bytes_ = 0, parts_ = 0;
  std::function<void(const void* source, int64_t index, void* packed)> pack_part_;
  WorkspaceLayout::Part<std::byte> scratch_;
  const void* packed_ = nullptr;
};

}  // namespace graven::dnn::cpu
