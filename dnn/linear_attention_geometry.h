#pragma once

#include "dnn/algorithm.h"
#include "dnn/math/linear_attention.h"
#include "schema/linear_attention.h"

namespace graven::dnn {

inline LinearAttentionGeometry linear_attention_geometry(const Problem& problem) {
  using enum LinearAttentionGeometry::Input;
  const Shape& q = problem.inputs[Q].shape;
  const Shape& v = problem.inputs[V].shape;
  return {.batch = q[0],
          .tokens = q[1],
          .query_heads = q[2],
          .key_heads = problem.inputs[K].shape[2],
          .heads = v[2],
          .key_size = q[3],
          .value_size = v[3],
          .decay_size = problem.inputs[Decay].shape[3],
          .readers = problem.outputs[0].shape[2] / v[2],
          .has_beta = problem.inputs.size() > Beta,
          .keeps_states = problem.param.as<schema::LinearAttentionParam>().keeps_states};
}

}  // namespace graven::dnn
