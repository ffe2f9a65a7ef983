#include <nanobind/stl/unique_ptr.h>

#include "opr/gradient.h"
#include "opr/layout.h"
#include "opr/source.h"
#include "opr/state.h"
#include "opr/table.h"
#include "python/bindings.h"

namespace graven::python {
namespace {

// From an int, the name of a symbol, or a Dim.
Dim to_dim(nb::handle extent) {
  if (nb::isinstance<Dim>(extent)) return nb::cast<Dim>(extent);
  if (nb::isinstance<nb::str>(extent)) return Dim::symbol(nb::cast<std::string>(extent));
  int64_t value = 0;
  if (!nb::try_cast(extent, value)) fail("{} is not an extent", nb::repr(extent).c_str());
  return value;
}

nb::object to_object(Dim dim) {
  return dim.is_constant() ? nb::cast(dim.value()) : nb::cast(dim);
}

void bind_dim(nb::module_& module) {
  nb::class_<Dim> dim(module, "Dim", "An extent that depends on named symbols.");
  dim.def("__repr__", [](Dim self) { return to_string(self); });
  dim.def("__eq__", [](Dim self, Dim other) { return self == other; }, nb::is_operator());
  dim.def("__hash__", &Dim::hash);
  dim.def("__getstate__", [](Dim self) -> nb::tuple {
    if (self.kind() == Dim::Kind::Symbol) return nb::make_tuple(self.name());
    return nb::make_tuple(static_cast<int>(self.kind()), to_object(self.left()), to_object(self.right()));
  });
  dim.def("__setstate__", [](Dim& self, const nb::tuple& state) {
    new (&self) Dim(state.size() == 1 ? to_dim(state[0])
                                      : Dim::apply(static_cast<Dim::Kind>(nb::cast<uint8_t>(state[0])),
                                                   to_dim(state[1]), to_dim(state[2])));
  });
  dim.def("__neg__", [](Dim self) { return to_object(-self); });
  module.def("least", [](nb::handle a, nb::handle b) { return to_object(min(to_dim(a), to_dim(b))); });
  module.def("greatest", [](nb::handle a, nb::handle b) { return to_object(max(to_dim(a), to_dim(b))); });
  using Operation = Dim (*)(Dim, Dim);
  const std::tuple<const char*, const char*, Operation> operations[] = {
      {"__add__", "__radd__", &graven::operator+ },
       {"__sub__", "__rsub__", &graven::operator- },
        {"__mul__", "__rmul__", &graven::operator* }, {"__floordiv__", "__rfloordiv__", &floor_div}};
  for (const auto& [name, reflected, operation] : operations) {
    dim.def(name, [apply = operation](Dim a, nb::handle b) { return to_object(apply(a, to_dim(b))); });
    dim.def(reflected, [apply = operation](Dim b, nb::handle a) { return to_object(apply(to_dim(a), b)); });
  }
}

Vars add_node(Graph& graph, const std::string& name, Vars inputs, const nb::iterable& dims,
              const nb::dict& fields) {
  const OperatorType* type = opr::OperatorTable::builtin().find(name);
  require(type != nullptr, "there is no operator named '{}'", name);
  return graph.add({type, make_param(*type, fields), std::move(inputs), dims_from(dims), {}, graph.origin()})
      .outputs();
}

ExecutionPolicy make_policy(const std::vector<std::string>& flags, uint64_t workspace_limit) {
  ExecutionPolicy policy{.strategy = Strategy::NONE, .workspace_limit = workspace_limit};
  for (const std::string& flag : flags) {
    const auto* known = std::ranges::find(schema::EnumValuesStrategy(), flag, schema::EnumNameStrategy);
    require(known != std::end(schema::EnumValuesStrategy()),
            "there is no strategy '{}'; there are Heuristic, Profile, Reproducible and Optimized", flag);
    policy.strategy |= *known;
  }
  if (!has(policy, Strategy::Profile)) policy.strategy |= Strategy::Heuristic;
  return policy;
}

}  // namespace

Dims dims_from(const nb::iterable& extents) {
  Dims dims;
  for (nb::handle extent : extents) dims.push_back(to_dim(extent));
  return dims;
}

nb::tuple to_tuple(const Dims& dims) {
  nb::list extents;
  for (Dim dim : dims) extents.append(to_object(dim));
  return nb::tuple(extents);
}

// A Var does not keep its graph alive; the Python class around it does.
void bind_graph(nb::module_& module) {
  bind_dim(module);
  nb::class_<Var>(module, "Var")
      .def("id", &Var::id)
      .def("dtype", [](Var self) { return std::string(to_string(self.dtype())); })
      .def("shape", [](Var self) { return to_tuple(self.shape()); })
      .def("grad", [](Var self, const Vars& wrt) { return opr::grad(self, wrt); })
      .def("reshape",
           [](Var self, const nb::iterable& shape) { return opr::reshape(self, dims_from(shape)); });
  using PolicyScope = std::optional<Graph::Scope>;
  nb::class_<PolicyScope>(module, "PolicyScope").def("close", [](PolicyScope& self) { self.reset(); });
  nb::class_<Graph>(module, "Graph")
      .def(nb::init<>())
      .def("input",
           [](Graph& self, const std::string& name, const std::string& dtype, const nb::iterable& shape) {
             return opr::input(self, name, dtype_named(dtype), dims_from(shape));
           })
      .def("constant", [](Graph& self, const Array& value) { return opr::constant(self, copy_of(value)); })
      .def("state", [](Graph& self, const std::string& name,
                       const Array& value) { return opr::state(self, name, copy_of(value)); })
      .def("add", add_node)
      .def("policy",
           [](Graph& self, const std::vector<std::string>& flags, uint64_t workspace_limit) {
             return std::make_unique<PolicyScope>(
                 std::in_place, self, Origin{self.origin().names, make_policy(flags, workspace_limit)});
           })
      .def("scope",
           [](Graph& self, const std::string& name) {
             return std::make_unique<PolicyScope>(std::in_place, self, Origin{{name}, self.origin().policy});
           })
      .def("new_symbol", [](Graph& self, const std::string& stem) { return self.new_symbol(stem); })
      .def("size", [](const Graph& self) { return self.nodes().size() + self.outputs().size(); })
      .def("add_output", &Graph::add_output);
}

}  // namespace graven::python
