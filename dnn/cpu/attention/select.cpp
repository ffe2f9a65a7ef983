#include "dnn/attention_geometry.h"
#include "dnn/cpu/attention/family.h"
#include "dnn/cpu/attention/unpacked_attention.h"
#include "dnn/cpu/host_device.h"
#include "dnn/operators.h"

namespace graven::dnn::cpu {

bool prefers_unpacked_attention(const Problem& problem) {
  const AttentionGeometry g = attention_geometry(problem);
  return g.queries * g.heads <= profile_of(problem).attention.most_unpacked_rows * g.key_heads;
}

Preference select_attention(const Problem& problem) {
  if (!problem.is<op::Attention>()) return {};
  return {prefers_unpacked_attention(problem) ? "flash_unpacked" : "flash"};
}

}  // namespace graven::dnn::cpu
