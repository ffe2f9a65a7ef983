#include "opr/gradient.h"

#include "base/fork_guard.h"
#include "opr/checks.h"
#include "opr/gradients/rules.h"

namespace graven::opr {

const GradientTable& builtin_gradients() {
  const ForkGuard guard;
  static const GradientTable table = [] {
    GradientTable all{.add = [](Var a, Var b) { return a + b; },
                      .zeros_like = [](Var x) { return filled_like(x, 0); }};
    for (const GradientRules& family : {
             elemwise_gradients(),
             linear_gradients(),
             movement_gradients(),
             network_gradients(),
             recurrence_gradients(),
             reduce_gradients(),
         }) {
      all.rules.insert(all.rules.end(), family.begin(), family.end());
    }
    return all;
  }();
  return table;
}

Vars grad(Var loss, const Vars& wrt, const GradientTable& table) {
  require_float(loss.type(), "the loss");
  require(product(loss.shape()) == 1, "the loss is {}, but must have one element", loss.type());
  for (Var var : wrt) require_float(var.type(), "a variable to differentiate by");
  Vars gradients = backpropagate(table, {loss}, {filled_like(loss, 1)}, wrt);
  for (size_t index = 0; index < wrt.size(); ++index) {
    if (!gradients[index]) gradients[index] = filled_like(wrt[index], 0);
  }
  return gradients;
}

}  // namespace graven::opr
