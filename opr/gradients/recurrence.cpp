// Once the states are known, every step's derivatives can be computed at once. What remains for
// RecurrenceBackward is linear.
#include "opr/recurrence.h"

#include "opr/gradients/rules.h"
#include "opr/matmul.h"

namespace graven::opr {
namespace {

using enum schema::RecurrentCell;

struct Activated {
  Var value, slope;
};

Activated activated(const schema::Activation& activation, Var x, double bound = 0) {
  const Var y = activate(activation, bound > 0 ? clip(x, -bound, bound) : x);
  return {y, backpropagate(builtin_gradients(), {y}, {filled_like(y, 1)}, {x}, Derivative::Partial)[0]};
}

Var as_rows(Var x) {
  return reshape(x, {x.shape()[0] * x.shape()[1], x.shape()[2]});
}

class Unrolled {
 public:
  explicit Unrolled(const Node& node)
      : node_(node),
        param_(*node.as<Recurrence>()),
        size_(node.inputs[Weights].shape()[1]),
        hidden_(before_each_step(node.output(), 0)) {}

  Vars gradients(Var dy, Var dstate) {
    const Vars slopes = param_.cell == Simple ? Vars{candidate(sum_of(0, hidden_)).slope}
                        : param_.cell == Lstm ? lstm_slopes()
                                              : gru_slopes();
    const Vars d = with_param_of<RecurrenceBackward>(
        node_, {concat(slopes, 2), node_.inputs[Weights], node_.inputs[Lengths], dy, dstate});
    const auto outer = [](Var dproducts, Var state) {
      return matmul(as_rows(dproducts), as_rows(state), {.transpose_a = true});
    };
    const auto total = [](Var x) { return sum(x, {0, 1}); };
    if (param_.cell == Gru || param_.cell == GruResetAfter) {
      const Var reset = slopes.back();
      const Var dlast = param_.cell == Gru ? part(d[0], 2) : part(d[0], 2) * reset;
      const Var dweights = concat({outer(slice_axis(d[0], 2, 0, 2 * size_), hidden_),
                                   outer(dlast, param_.cell == Gru ? reset * hidden_ : hidden_)},
                                  0);
      return {d[0], dweights, d[1], {}, total(dlast)};
    }
    if (!has_extra()) return {d[0], outer(d[0], hidden_), d[1]};
    const Var memory = before_each_step(node_.output(2), 1);
    const Var seen = concat({memory, node_.output(2), memory}, 2);
    return {d[0], outer(d[0], hidden_), d[1], {}, total(slice_axis(d[0], 2, 0, 3 * size_) * seen)};
  }

 private:
  enum Input { Gates, Weights, State, Lengths, Extra };

  bool has_extra() const { return node_.inputs.size() > Extra; }
  Var part(Var all, int64_t gate, int64_t axis = -1) const {
    return slice_axis(all, axis, size_ * gate, size_);
  }
  Activated gate(Var x) const { return activated(param_.gate, x, param_.clip); }
  Activated candidate(Var x) const { return activated(param_.candidate, x, param_.clip); }

  // What each step starts from, given what each ends with. A reversed sample starts at its own last step.
  Var before_each_step(Var after, int64_t which) const {
    const Var first = slice_axis(node_.inputs[State], 0, which, 1);
    const Dim steps = after.shape()[0];
    if (!param_.reverse) return slice_axis(concat({first, after}, 0), 0, 0, steps);
    const Var next = unsqueeze(iota(after.graph(), steps) + 1, {1, 2});
    const Var lengths = unsqueeze(cast(node_.inputs[Lengths], DType::Int64), {1});
    return where(elemwise(ElemwiseMode::Less, {next, lengths}),
                 slice_axis(concat({after, first}, 0), 0, 1, steps), first);
  }

  Var product_of(int64_t gate, Var state) const {
    return matmul(state, part(node_.inputs[Weights], gate, 0), {.transpose_b = true});
  }
  Var sum_of(int64_t gate, Var state) const {
    return product_of(gate, state) + part(node_.inputs[Gates], gate);
  }

  Vars gru_slopes() const {
    const Activated kept = gate(sum_of(0, hidden_));
    const Activated reset = gate(sum_of(1, hidden_));
    const Var product = has_extra() ? product_of(2, hidden_) + node_.inputs[Extra] : product_of(2, hidden_);
    const Activated proposed =
        candidate(param_.cell == Gru ? sum_of(2, reset.value * hidden_)
                                     : part(node_.inputs[Gates], 2) + reset.value * product);
    const Var by_proposal = (1.0 - kept.value) * proposed.slope;
    return {(hidden_ - proposed.value) * kept.slope,
            (param_.cell == Gru ? hidden_ : by_proposal * product) * reset.slope, by_proposal, kept.value,
            reset.value};
  }

  Vars lstm_slopes() const {
    const Var after = node_.output(2);
    const Var before = before_each_step(after, 1);
    const auto with_peephole = [&](Var x, int64_t which, Var factor) {
      return has_extra() ? x + part(node_.inputs[Extra], which) * factor : x;
    };
    const auto peeping = [&](int64_t which, Var memory) {
      return gate(with_peephole(sum_of(which, hidden_), which, memory));
    };
    const Activated admitted = peeping(0, before);
    const Activated revealed = peeping(1, after);
    const Activated kept =
        param_.couple_forget ? Activated{1.0 - admitted.value, filled_like(after, 0)} : peeping(2, before);
    const Activated proposed = candidate(sum_of(3, hidden_));
    const Activated shown = activated(param_.output, after);
    const Var by_input = (param_.couple_forget ? proposed.value - before : proposed.value) * admitted.slope;
    const Var by_output = shown.value * revealed.slope;
    const Var by_forget = before * kept.slope;
    return {by_input,
            by_output,
            by_forget,
            admitted.value * proposed.slope,
            with_peephole(revealed.value * shown.slope, 1, by_output),
            with_peephole(with_peephole(kept.value, 0, by_input), 2, by_forget)};
  }

  const Node& node_;
  const Recurrence::Param& param_;
  Dim size_;
  Var hidden_;  // Before each step.
};

Vars recurred(const Node& node, const Vars& dy) {
  return Unrolled(node).gradients(dy[0], dy[1]);
}

}  // namespace

GradientRules recurrence_gradients() {
  return {{Recurrence::name, recurred, 2}};
}

}  // namespace graven::opr
