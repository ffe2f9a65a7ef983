#include "compiler/stand_ins.h"

#include "opr/state.h"
#include "runtime/planning/timing.h"

namespace graven::compiler {

void stand_in_for_kept_states(runtime::Context& context) {
  const runtime::Schedule& schedule = context.model().schedule();
  std::map<std::string, Tensor> values;
  for (Var given : schedule.given()) {
    const auto* form = given.node->as<opr::CarriedState>();
    if (form == nullptr || form->kind != schema::StateKind::Kept || schedule.is_updated(given)) continue;
    TensorDesc desc{given.dtype(), {}};
    for (Dim extent : given.shape()) desc.shape.push_back(extent.is_constant() ? extent.value() : 1);
    context.model().device().budget().require_within_limit(desc.bytes(), describe(*given.node));
    values[std::string(given.node->name())] = runtime::sample_tensor(desc);
  }
  context.states().set_values(values);
}

}  // namespace graven::compiler
