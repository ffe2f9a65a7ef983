#include <algorithm>

#include "graph/rewriter.h"
#include "opr/elemwise.h"
#include "opr/gradient.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/recurrence.h"
#include "opr/rnn.h"
#include "passes/passes.h"

namespace graven::passes {
namespace {

using Kind = schema::ActivationKind;

// Blocks of rows, in another order.
Var with_gates_in_order(Var piece, const Axes& order) {
  const Dim size = floor_div(piece.shape()[0], std::ssize(order));
  Vars gates;
  for (int64_t gate : order) gates.push_back(opr::slice_axis(piece, 0, gate * size, size));
  return opr::concat(gates, 0);
}

// An RNN or LSTM as a MatMul and a Recurrence for each layer and direction.
class Stack {
 public:
  // `states` is hx, and cx for an LSTM.
  Stack(const schema::RNNParam& param, Var x, const Vars& states, Var w)
      : param_(param),
        x_(x),
        w_(w),
        states_(states),
        gate_order_(states.size() == 2 ? Axes{0, 3, 1, 2} : Axes{0}) {
    Vars finals;
    for (int64_t layer = 0; layer < param.num_layers; ++layer) {
      Vars directions;
      for (int direction = 0; direction < (param.bidirectional ? 2 : 1); ++direction) {
        const Node& run = add_direction(x, direction == 1);
        directions.push_back(run.output());
        finals.push_back(run.output(1));
      }
      x = opr::concat(directions, 2);
    }
    results_ = led_by(x, finals);
  }

  // y and the final states.
  const Vars& results() const { return results_; }

  // Those of x, the states and w, from those of the results.
  Vars gradients(const Vars& dy) const {
    Vars wrt{x_};
    wrt.insert(wrt.end(), starts_.begin(), starts_.end());
    wrt.insert(wrt.end(), pieces_.begin(), pieces_.end());
    const Vars d = backpropagate(opr::builtin_gradients(), results_, dy, wrt, Derivative::Partial);
    Vars all = led_by(d[0], std::span(d).subspan(1, starts_.size()));
    Vars flat;
    for (Var piece : std::span(d).last(pieces_.size()))
      flat.push_back(opr::reshape(with_gates_in_order(piece, inverse_permutation(gate_order_)), {-1}));
    all.push_back(opr::reshape(opr::concat(flat, 0), w_.shape()));
    return all;
  }

 private:
  // `first`, then the states of all the recurrences, by kind.
  Vars led_by(Var first, std::span<const Var> states) const {
    Vars all{first};
    for (int64_t kind = 0; kind < std::ssize(states_); ++kind) {
      Vars parts;
      for (Var state : states) parts.push_back(opr::slice_axis(state, 0, kind, 1));
      all.push_back(opr::concat(parts, 0));
    }
    return all;
  }

  // The next piece of w, (gates * Z, columns), with the gates in the order of Recurrence.
  Var next_piece(Dim columns) {
    const Dim rows = param_.hidden_size * std::ssize(gate_order_);
    const Var flat = opr::slice_axis(opr::reshape(w_, {-1}), 0, used_, rows * columns);
    used_ = used_ + rows * columns;
    return pieces_.emplace_back(with_gates_in_order(opr::reshape(flat, {rows, columns}), gate_order_));
  }

  const Node& add_direction(Var x, bool reverse) {
    Vars product{x, next_piece(x.shape()[2])};
    const Var of_state = next_piece(param_.hidden_size);
    if (param_.bias) {
      const Var first = next_piece(1);
      product.push_back(opr::reshape(first + next_piece(1), {-1}));
    }
    Vars start;
    for (Var all : states_) start.push_back(opr::slice_axis(all, 0, std::ssize(starts_), 1));
    starts_.push_back(opr::concat(start, 0));
    const Kind nonlinearity =
        std::array{Kind::Tanh, Kind::Relu, Kind::Identity}[static_cast<size_t>(param_.nonlinearity)];
    const opr::Recurrence::Param cell{
        .cell = states_.size() == 2 ? schema::RecurrentCell::Lstm : schema::RecurrentCell::Simple,
        .reverse = reverse,
        .gate = {Kind::Sigmoid, 0, 0},
        .candidate = {nonlinearity, 0, 0},
        .output = {Kind::Tanh, 0, 0}};
    const Var lengths = opr::broadcast_to(opr::dim_values(x.graph(), {x.shape()[0]}, {}), {x.shape()[1]});
    const Var gates = apply<opr::MatMul>({.transpose_b = true}, product);
    return *apply<opr::Recurrence>(cell, {gates, of_state, starts_.back(), lengths}).node;
  }

  const schema::RNNParam& param_;
  Var x_, w_;
  Vars states_;
  Axes gate_order_;
  Dim used_ = 0;
  Vars starts_, pieces_, results_;
};

bool is_backward(const Node* node) {
  return node->is<opr::RNNBackward>() || node->is<opr::LSTMBackward>();
}

Vars forward(const Rewriter& rewriter, const Node& node, const Vars& inputs) {
  const Var reserve = node.outputs().back();
  if (std::ranges::count_if(rewriter.readers(reserve), is_backward) < rewriter.use_count(reserve)) return {};
  Vars results = Stack(node.param.as<schema::RNNParam>(), inputs[0], {inputs.begin() + 1, inputs.end() - 1},
                       inputs.back())
                     .results();
  // Nothing will read the reserve, so any value serves.
  results.push_back(opr::scalar_like(inputs[0], 0));
  for (Var output : node.outputs())
    results[output.index] = opr::broadcast_to(results[output.index], output.shape());
  return results;
}

// Its stack merges with that of the forward node, which takes the place of y and the reserve.
Vars backward(const Node& node, const Vars& inputs) {
  const auto dy = inputs.begin() + (node.is<opr::LSTMBackward>() ? 4 : 3);
  const auto w = inputs.end() - 2;
  return Stack(node.param.as<schema::RNNParam>(), inputs[0], {inputs.begin() + 2, dy}, *w).gradients({dy, w});
}

}  // namespace

GraphPtr lower_rnn(const Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
    if (is_backward(&node)) return backward(node, inputs);
    return node.is<opr::RNN>() || node.is<opr::LSTM>() ? forward(rewriter, node, inputs) : Vars();
  });
}

}  // namespace graven::passes
