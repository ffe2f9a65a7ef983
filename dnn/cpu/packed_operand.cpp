#include "dnn/cpu/packed_operand.h"

namespace graven::dnn::cpu {

const void* PackedOperand::pack(const void* source, void* packed, Stream& stream) const {
  pool_of(stream).for_ranges(parts_, bytes_ / parts_ / 4, [&](Range range, int) {
    for (int64_t index = range.begin; index < range.end; ++index) pack_part_(source, index, packed);
  });
  return packed;
}

void PackedOperand::prepare(Weights& weights, Stream& stream) {
  if (!is_constant_) return;
  packed_ = weights.pack(input_, layout_, bytes_,
                         [&](const void* source, void* packed) { pack(source, packed, stream); });
}

}  // namespace graven::dnn::cpu
