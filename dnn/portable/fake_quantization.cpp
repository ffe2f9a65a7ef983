#include "schema/fake_quantization.h"

#include "dnn/geometry.h"
#include "dnn/portable/launch_list.h"

namespace graven::dnn::portable {
namespace {

using enum FakeQuantization::Kind;

template <FakeQuantization::Kind kKind, bool kBackward>
LaunchList list(const Problem& problem) {
  const auto& param = problem.param.as<schema::LevelsParam>();
  const TensorDesc& y = problem.outputs[0];
  FakeQuantization functor{kKind, kBackward, static_cast<double>(param.qmin),
                           static_cast<double>(param.qmax)};
  Indexer* next = functor.parameter_at;
  for (const TensorDesc& parameter : std::span(problem.inputs).subspan(kBackward ? 2 : 1))
    *next++ = broadcast_indexer(parameter.shape, y.shape);
  return {{{functor, y.count(), 40}}};
}

}  // namespace

Rows fake_quantization_rows() {
  return {
      {"FakeQuant", list<Fixed, false>}, {"FakeQuantBackward", list<Fixed, true>},
      {"TQT", list<Threshold, false>},   {"TQTBackward", list<Threshold, true>},
      {"LSQ", list<LearnedStep, false>}, {"LSQBackward", list<LearnedStep, true>},
  };
}

}  // namespace graven::dnn::portable
