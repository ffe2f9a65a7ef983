#include "schema/random.h"

#include "dnn/portable/launch_list.h"

namespace graven::dnn::portable {
namespace {

LaunchList random(const Problem& problem) {
  const auto& param = problem.param.as<schema::RandomParam>();
  const Random functor{problem.outputs[0].count(), param.dtype == DType::Float32 ? 4 : 2,
                       param.distribution == schema::Distribution::Normal};
  return {{{functor, ceil_div(functor.count, int64_t{functor.per_item}), 100}}};
}

}  // namespace

Rows random_rows() {
  return {{"Random", random}};
}

}  // namespace graven::dnn::portable
