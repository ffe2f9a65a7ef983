#include "opr/control.h"

#include "opr/control_builders.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/shape_check.h"
#include "opr/source.h"
#include "test/support/samples.h"

namespace graven::test {
namespace {

// With a weight of its own in each branch, and of another length.
Var branch(Fixture& f, Var captured) {
  const auto of_length = [&](int64_t length) {
    return [&, length](opr::Body& body) {
      const Var weight = opr::constant(body.graph(), f.random({f.dtype, {length, 1}}));
      return Vars{captured ? weight * body.capture(captured) : weight};
    };
  };
  return opr::if_then_else(f.input_of(Tensor::filled({DType::Bool, {}}, 0)), of_length(2), of_length(3))[0];
}

Var loop(Fixture& f, const Vars& initial) {
  const auto step = [&](opr::Body&, Var iteration, Vars carried) {
    for (Var& value : carried) value = opr::concat({value, value * 2.0}, 0);
    return opr::Iteration{
        carried, {opr::unsqueeze(iteration, {0})}, opr::elemwise(ElemwiseMode::Less, {iteration, 2.0})};
  };
  return opr::while_loop(*f.graph, {f.input_of(Tensor::of<int64_t>({}, {5}))}, initial, step)[0];
}

const AddSamples kSamples{
    [](Fixture& f) { return branch(f, {}); },
    [](Fixture& f) { return branch(f, f.input({4})); },
    [](Fixture& f) { return loop(f, {}); },
    [](Fixture& f) { return loop(f, {f.input({1, 3})}); },
    [](Fixture& f) {
      const Dims symbols = opr::bind_dims(f.input_of(Tensor::of<int64_t>({2}, {3, 0})));
      return f.graph->binder_of(symbols[0])->output();
    },
    [](Fixture& f) {
      const Var x = f.input_of(f.random({f.dtype, {2}}), Dims{Dim::symbol("n")});
      return f.graph->add<opr::Require>({.message = "x is empty"}, {}, x.shape()).output();
    },
};

}  // namespace
}  // namespace graven::test
