#include "dnn/geometry.h"
#include "dnn/linear_attention_geometry.h"
#include "dnn/portable/launch_list.h"
#include "schema/tensor.h"

namespace graven::dnn::portable {
namespace {

LaunchList log_cum_sum_exp(const Problem& problem) {
  const AxisSplit x = split_at(problem.inputs[0].shape, problem.param.as<schema::AxisParam>().axis);
  return {{{LogCumSumExp{x}, x.lines(), 80 * x.extent}}};
}

LaunchList linear_attention(const Problem& problem) {
  const LinearAttentionGeometry g = linear_attention_geometry(problem);
  return {{{LinearAttention{g}, g.batch * g.heads * g.value_size, 20 * (g.tokens + 1) * (g.key_size + 1)}}};
}

}  // namespace

Rows scan_rows() {
  return {{"LogCumSumExp", log_cum_sum_exp}, {"LinearAttention", linear_attention}};
}

}  // namespace graven::dnn::portable
