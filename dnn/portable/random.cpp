#include "schema/random.h"

#include "dnn/portable/launch_list.h"

namespace graven::dnn::portable {
namespace {

template <class Functor, class... Fields>
LaunchList draw(const TensorDesc& y, Fields... fields) {
  const Draws draws{y.count(), y.dtype == DType::Float32 ? 4 : 2};
  return {{{Functor{draws, fields...}, ceil_div(draws.count, int64_t{draws.per_item}), 100}}};
}

LaunchList random(const Problem& problem) {
  const schema::Distribution distribution = problem.param.as<schema::RandomParam>().distribution;
  return draw<Random>(problem.outputs[0], distribution == schema::Distribution::Normal);
}

LaunchList dropout(const Problem& problem) {
  return draw<Dropout>(problem.outputs[0]);
}

}  // namespace

Rows random_rows() {
  return {{"Random", random}, {"Dropout", dropout}};
}

}  // namespace graven::dnn::portable
