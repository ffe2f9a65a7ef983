#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>

#include "opr/control_builders.h"
#include "python/bindings.h"

namespace graven::python {
namespace {

// Python may keep the variables of a body after it is finished, so this keeps their graph alive.
struct BodyHandle {
  explicit BodyHandle(opr::Body& open) : body(&open), graph(open.shared_graph()) {}

  opr::Body* body;  // Python uses it only while the body is being built.
  GraphPtr graph;
};

Vars if_then_else(Var condition, const nb::callable& if_true, const nb::callable& if_false) {
  return opr::if_then_else(
      condition, [&](opr::Body& body) { return nb::cast<Vars>(if_true(BodyHandle(body))); },
      [&](opr::Body& body) { return nb::cast<Vars>(if_false(BodyHandle(body))); });
}

Vars while_loop(Graph& graph, std::optional<Var> limit, std::optional<Var> condition, const Vars& initial,
                const nb::callable& step) {
  const auto build = [&](opr::Body& body, Var iteration, const Vars& carried) {
    const auto [next, rows, goes_on] =
        nb::cast<std::tuple<Vars, Vars, std::optional<Var>>>(step(BodyHandle(body), iteration, carried));
    return opr::Iteration{next, rows, goes_on.value_or(Var())};
  };
  return opr::while_loop(graph, {limit.value_or(Var()), condition.value_or(Var())}, initial, build);
}

}  // namespace

void bind_control(nb::module_& module) {
  nb::class_<BodyHandle>(module, "Body")
      .def(
          "graph", [](BodyHandle& self) -> Graph& { return self.body->graph(); },
          nb::rv_policy::reference_internal)
      .def("capture", [](BodyHandle& self, Var outer) { return self.body->capture(outer); });
  module.def("if_then_else", if_then_else);
  module.def("while_loop", while_loop, nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg());
}

}  // namespace graven::python
