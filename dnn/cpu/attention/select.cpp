#include "dnn/attention_geometry.h"
#include "dnn/cpu/attention/family.h"
#include "dnn/cpu/host_device.h"
#include "dnn/operators.h"

namespace graven::dnn::cpu {

Preference select_attention(const Problem& problem) {
  if (!problem.is<op::Attention>()) return {};
  const AttentionGeometry g = attention_geometry(problem);
  const bool has_few_rows =
      g.queries * g.heads <= profile_of(problem).attention.most_unpacked_rows * g.key_heads;
  return {has_few_rows ? "flash_unpacked" : "flash"};
}

}  // namespace graven::dnn::cpu
