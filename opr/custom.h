#pragma once

#include "graph/graph.h"
#include "opr/table.h"
#include "schema/custom.h"

// Operators that a program defines for itself. Op has `name`, `version`, `input_counts` and
// `infer(const CustomParam&, const Operands&)`; its kernels go into DeviceOptions::algorithms.
namespace graven::opr {

using schema::CustomParam;

// Refuses the param of another operator, or of a later version of this one.
void check_custom_param(const CustomParam& param, std::string_view name, uint32_t version);

template <class Op>
struct Custom {
  static_assert(Op::name.find('.') != std::string_view::npos,
                "a name like 'acme.Swirl' can never clash with one of Graven's");

  using Param = CustomParam;
  static constexpr std::string_view name = Op::name;
  static constexpr InputCounts input_counts = Op::input_counts;
  // The compiler has no kernel to fold it with, and cannot know that it repeats its result.
  static constexpr Role role = Role::Impure;

  static TensorTypes infer(const Param& param, const Operands& in) {
    check_custom_param(param, name, Op::version);
    return Op::infer(param, in);
  }
};

// The built-in operators and these, for serialization::load.
template <class... Ops>
OperatorTable table_with() {
  OperatorTable table = OperatorTable::builtin();
  (table.add(kOperatorType<Custom<Ops>>), ...);
  return table;
}

template <class Op>
Vars custom(Graph& graph, Vars inputs, const std::string& data = {}, Dims dims = {}) {
  CustomParam param{.name = std::string(Op::name), .version = Op::version, .data = data};
  return graph.add<Custom<Op>>(std::move(param), std::move(inputs), std::move(dims)).outputs();
}

}  // namespace graven::opr
