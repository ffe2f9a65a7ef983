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
  const bool has_many_queries = attention_geometry(problem).queries >= profile_of(problem).least_sm90_queries;
  return {has_many_queries ? "flash_sm90" : "flash_sm80"};
}

}  // namespace graven::dnn::cuda
