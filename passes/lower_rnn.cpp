#include "graph/rewriter.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/recurrence.h"
#include "opr/rnn.h"
#include "passes/passes.h"

namespace graven::passes {
namespace {

using Kind = schema::ActivationKind;

// Hands out the pieces of w in their stored order.
class FlatWeights {
 public:
  FlatWeights(Var w, Dim size, bool is_lstm) : flat_(opr::reshape(w, {-1})), size_(size), is_lstm_(is_lstm) {}

  // (gates * Z, columns), with the gates in the order of Recurrence.
  Var next(Dim columns) {
    Vars gates;
    for (int64_t gate : is_lstm_ ? Axes{0, 3, 1, 2} : Axes{0})
      gates.push_back(opr::slice_axis(flat_, 0, used_ + gate * size_ * columns, size_ * columns));
    const Dim rows = size_ * std::ssize(gates);
    used_ = used_ + rows * columns;
    return opr::reshape(opr::concat(gates, 0), {rows, columns});
  }

 private:
  Var flat_;
  Dim size_, used_ = 0;
  bool is_lstm_;
};

// Gives y and the final states.
Vars as_recurrences(const schema::RNNParam& param, const Vars& inputs, bool is_lstm) {
  const Kind nonlinearity =
      std::array{Kind::Tanh, Kind::Relu, Kind::Identity}[static_cast<size_t>(param.nonlinearity)];
  opr::Recurrence::Param cell{.cell = is_lstm ? schema::RecurrentCell::Lstm : schema::RecurrentCell::Simple,
                              .gate = {Kind::Sigmoid, 0, 0},
                              .candidate = {nonlinearity, 0, 0},
                              .output = {Kind::Tanh, 0, 0}};
  FlatWeights weights(inputs.back(), param.hidden_size, is_lstm);
  Var x = inputs[0];
  const Var lengths = opr::broadcast_to(opr::dim_values(x.graph(), {x.shape()[0]}, {}), {x.shape()[1]});
  std::vector<Vars> finals(is_lstm ? 2 : 1);
  for (int64_t layer = 0; layer < param.num_layers; ++layer) {
    Vars directions;
    for (int direction = 0; direction < (param.bidirectional ? 2 : 1); ++direction) {
      Vars product{x, weights.next(x.shape()[2])};
      const Var of_state = weights.next(param.hidden_size);
      if (param.bias) {
        const Var first = weights.next(1);
        product.push_back(opr::reshape(first + weights.next(1), {-1}));
      }
      Vars states;
      for (Var all : std::span(inputs).subspan(1, finals.size()))
        states.push_back(opr::slice_axis(all, 0, std::ssize(finals[0]), 1));
      cell.reverse = direction == 1;
      const Var gates = apply<opr::MatMul>({.transpose_b = true}, product);
      const Node& run =
          *apply<opr::Recurrence>(cell, {gates, of_state, opr::concat(states, 0), lengths}).node;
      directions.push_back(run.output());
      for (int64_t state = 0; state < std::ssize(finals); ++state)
        finals[state].push_back(opr::slice_axis(run.output(1), 0, state, 1));
    }
    x = opr::concat(directions, 2);
  }
  Vars results{x};
  for (const Vars& parts : finals) results.push_back(opr::concat(parts, 0));
  return results;
}

}  // namespace

GraphPtr lower_rnn(const Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, const Node& node, const Vars& inputs) -> Replacement {
    const bool is_lstm = node.is<opr::LSTM>();
    if ((!is_lstm && !node.is<opr::RNN>()) || rewriter.use_count(node.outputs().back()) > 0) return {};
    Vars results = as_recurrences(node.param.as<schema::RNNParam>(), inputs, is_lstm);
    // Nothing reads the reserve, so any value serves.
    results.push_back(opr::scalar_like(inputs[0], 0));
    for (Var output : node.outputs())
      results[output.index] = opr::broadcast_to(results[output.index], output.shape());
    return results;
  });
}

}  // namespace graven::passes
