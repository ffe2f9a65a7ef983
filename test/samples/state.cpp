#include "opr/state.h"

#include "test/support/samples.h"

namespace graven::test {
namespace {

Var state(Fixture& f) {
  return opr::state(*f.graph, "kept", f.random({f.dtype, {2, 3}}));
}

Var carried_state(Fixture& f, const opr::CarriedState::Param& form) {
  const Graph::Scope scope(*f.graph, {.names = {"carried"}});
  return f.graph
      ->add<opr::CarriedState>(form, {}, {Dim::symbol("past"), 3, 0, 3}, f.random({f.dtype, {2, 3}}))
      .output();
}

Var bounds(Fixture& f, const Shape& values) {
  return f.input_of(Tensor::of<int64_t>({std::ssize(values)}, values));
}

const AddSamples kSamples{
    state,
    [](Fixture& f) { return opr::update(state(f), f.input({2, 3})); },
    [](Fixture& f) {
      return carried_state(f, {.dtype = f.dtype, .kind = schema::StateKind::Cache, .axis = 1});
    },
    [](Fixture& f) { return apply<opr::Carry>({}, {f.input({2, 3}), carried_state(f, {.dtype = f.dtype})}); },
    [](Fixture& f) {
      return apply<opr::CacheAppend>({.axis = 1}, {f.input({2, 3, 5}), f.input({2, 4, 5})}, {7});
    },
    [](Fixture& f) {
      return apply<opr::CacheAppend>(
          {.axis = 2},
          {f.input({3, 2, 4, 5}), f.input({3, 2, 2, 5}), bounds(f, {4, 1, 0}), bounds(f, {6, 2, 0})}, {7});
    },
    [](Fixture& f) {
      return apply<opr::CacheAppend>(
          {.axis = 0},
          {f.input({4, 3, 2, 5}), f.input({2, 3, 2, 5}), bounds(f, {4, 1, -3}), bounds(f, {6, 99, 1})}, {6});
    },
};

}  // namespace
}  // namespace graven::test
