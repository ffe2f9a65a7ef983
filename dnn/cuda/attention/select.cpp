#include "dnn/attention_geometry.h"
#include "dnn/cuda/attention/family.h"
#include "dnn/cuda/device.h"
#include "dnn/operators.h"

namespace graven::dnn::cuda {

bool prefers_decode_attention(const Problem& attention) {
  return attention_geometry(attention).queries == 1;
}

Preference select_attention(const Problem& problem) {
  if (!problem.is<op::Attention>()) return {};
  if (prefers_decode_attention(problem)) return {"decode", "flash_sm80"};
  const AttentionGeometry g = attention_geometry(problem);
  const GpuProfile& profile = profile_of(problem);
  // Only flash_sm80 shares out the keys of queries that would leave the chip idle.
  const bool has_few_queries =
      g.queries < profile.least_sm90_queries ||
      (g.keys >= profile.many_keys &&
       g.batch * g.heads * g.queries < profile.least_queries * profile.hardware.multiprocessors);
  Preference names{has_few_queries ? "flash_sm80" : "flash_sm90"};
  if (g.batch * g.heads * g.queries * g.keys >= profile.least_staged_scores)
    names.emplace_back("cublas_staged");
  return names;
}

}  // namespace graven::dnn::cuda
