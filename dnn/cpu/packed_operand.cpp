#include "dnn/cpu/packed_operand.h"

namespace graven::dnn::cpu {

PackedOperand::PackedOperand(const Problem& problem, size_t input, std::string layout, int64_t floats,
                             int64_t parts, PackPart pack_part, WorkspaceLayout& workspace)
    : input_(input),
      is_constant_(problem.is_constant(input)),
      layout_(std::move(layout)),
      floats_(floats),
      parts_(parts),
      pack_part_(std::move(pack_part)),
      scratch_(workspace.add<float>(is_constant_ ? 0 : floats)) {}

void PackedOperand::pack(const float* source, float* packed, Stream& stream) const {
  pool_of(stream).for_ranges(parts_, floats_ / parts_, [&](Range range, int) {
    for (int64_t index = range.begin; index < range.end; ++index) pack_part_(source, index, packed);
  });
}

void PackedOperand::prepare(Weights& weights, Stream& stream) {
  if (!is_constant_) return;
  const auto packer = [&](const void* source, void* packed) {
    pack(static_cast<const float*>(source), static_cast<float*>(packed), stream);
  };
  packed_ =
      static_cast<const float*>(weights.pack(input_, layout_, floats_ * int64_t{sizeof(float)}, packer));
}

const float* PackedOperand::get(const Call& call) const {
  if (is_constant_) return packed_;
  pack(call.in<float>(input_), scratch_.in(call), call.stream);
  return scratch_.in(call);
}

}  // namespace graven::dnn::cpu
