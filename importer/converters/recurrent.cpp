#include <algorithm>
#include <deque>

#include "importer/converter.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/matmul.h"
#include "opr/movement.h"
#include "opr/recurrence.h"

namespace graven::importer {
namespace {

using schema::RecurrentCell;

enum Input { X, W, R, Bias, Lengths, InitialHidden, InitialMemory, Peepholes };

// Hands out the activations in order. Only those that have an alpha or a beta take one from those lists.
class Activations {
 public:
  explicit Activations(NodeContext& node)
      : names_(queue<std::string>(node, "activations")),
        alphas_(queue<double>(node, "activation_alpha")),
        betas_(queue<double>(node, "activation_beta")),
        is_default_(names_.empty()) {}

  schema::Activation next(const char* fallback) {
    using enum schema::ActivationKind;
    require(is_default_ || !names_.empty(), "it lists too few activations");
    std::string name = take<std::string>(names_, fallback);
    std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
    if (name == "sigmoid") return {Sigmoid, 0, 0};
    if (name == "tanh") return {Tanh, 0, 0};
    if (name == "relu") return {Relu, 0, 0};
    if (name == "leakyrelu") return {LeakyRelu, take<double>(alphas_, 0.01F), 0};
    require(name == "hardsigmoid", "the activation '{}' is not supported", name);
    return {HardSigmoid, take<double>(alphas_, 0.2F), take(betas_, 0.5)};
  }

 private:
  template <class T>
  static std::deque<T> queue(NodeContext& node, std::string_view name) {
    const std::vector<T> items = node.attribute<std::vector<T>>(name).value_or(std::vector<T>());
    return {items.begin(), items.end()};
  }

  template <class T>
  static T take(std::deque<T>& items, T fallback) {
    if (items.empty()) return fallback;
    T first = items.front();
    items.pop_front();
    return first;
  }

  std::deque<std::string> names_;
  std::deque<double> alphas_, betas_;
  bool is_default_;
};

// Each direction is one MatMul over all steps, then a Recurrence.
class Layer {
 public:
  Layer(NodeContext& node, RecurrentCell cell)
      : node_(node),
        cell_(cell),
        batch_first_(node.flag("layout")),
        reversed_(node.choice<std::vector<bool>>(
            "direction", {{"forward", {false}}, {"reverse", {true}}, {"bidirectional", {false, true}}})),
        activations_(node),
        x_(in_layout(node.input(X))) {
    opr::require_rank(node.input(R).type(), 3, 3, "R");
    size_ = node.input(R).shape()[2];
    columns_ = size_ * opr::gate_count(cell);
    const std::optional<int64_t> declared = node.attribute<int64_t>("hidden_size");
    require(!declared || may_equal(*declared, size_), "hidden_size is not the {} of R", size_);
  }

  Vars convert() {
    Vars steps, hidden, memory;
    for (int64_t direction = 0; direction < std::ssize(reversed_); ++direction) {
      const Vars results = run(direction);
      steps.push_back(opr::unsqueeze(results[0], {1}));
      hidden.push_back(opr::slice_axis(results[1], 0, 0, 1));
      if (cell_ == RecurrentCell::Lstm) memory.push_back(opr::slice_axis(results[1], 0, 1, 1));
    }
    const Var y = joined(steps, 1);
    Vars outputs{batch_first_ ? opr::transpose(y, {2, 0, 1, 3}) : y, in_layout(joined(hidden, 0))};
    if (!memory.empty()) outputs.push_back(in_layout(joined(memory, 0)));
    return outputs;
  }

 private:
  static Var joined(const Vars& parts, int64_t axis) {
    return parts.size() == 1 ? parts[0] : opr::concat(parts, axis);
  }

  // Between the node's layout and ours, in either direction.
  Var in_layout(Var x) const {
    opr::require_rank(x.type(), 3, 3, "X or a state");
    return batch_first_ ? opr::transpose(x, {1, 0, 2}) : x;
  }

  // One direction's part of an input. An absent input is 0.
  Var part(Input input, std::string_view name, int64_t direction, const Dims& shape) const {
    if (!node_.has_input(input)) return opr::broadcast_to(opr::scalar_like(x_, 0), shape);
    const bool is_state = input == InitialHidden || input == InitialMemory;
    const Var all = is_state ? in_layout(node_.input(input)) : node_.input(input);
    Dims expected = shape;
    expected.insert(expected.begin(), std::ssize(reversed_));
    opr::require_shape(all.type(), expected, name);
    return opr::reshape(opr::slice_axis(all, 0, direction, 1), shape);
  }

  opr::Recurrence::Param param(int64_t direction) {
    const bool is_lstm = cell_ == RecurrentCell::Lstm;
    return {.cell = cell_,
            .reverse = reversed_[direction],
            .gate = cell_ == RecurrentCell::Simple ? schema::Activation() : activations_.next("sigmoid"),
            .candidate = activations_.next("tanh"),
            .output = is_lstm ? activations_.next("tanh") : schema::Activation(),
            .clip = node_.real("clip", 0),
            .couple_forget = is_lstm && node_.flag("input_forget")};
  }

  Vars run(int64_t direction) {
    node_.input(W);
    const Dim batch = x_.shape()[1];
    const Var biases = part(Bias, "B", direction, {2 * columns_});
    Var state_bias = opr::slice_axis(biases, 0, columns_, columns_);
    Var extra = node_.has_input(Peepholes) ? part(Peepholes, "P", direction, {3 * size_}) : Var();
    if (cell_ == RecurrentCell::GruResetAfter) {
      extra = opr::slice_axis(state_bias, 0, 2 * size_, size_);
      state_bias = opr::pad(opr::slice_axis(state_bias, 0, 0, 2 * size_), {0}, {size_});
    }
    const Var gates =
        apply<opr::MatMul>({.transpose_b = true}, {x_, part(W, "W", direction, {columns_, x_.shape()[2]}),
                                                   opr::slice_axis(biases, 0, 0, columns_) + state_bias});
    Vars states{opr::unsqueeze(part(InitialHidden, "initial_h", direction, {batch, size_}), {0})};
    if (cell_ == RecurrentCell::Lstm)
      states.push_back(opr::unsqueeze(part(InitialMemory, "initial_c", direction, {batch, size_}), {0}));
    const Var lengths = node_.has_input(Lengths)
                            ? node_.input(Lengths)
                            : opr::broadcast_to(opr::dim_values(x_.graph(), {x_.shape()[0]}, {}), {batch});
    Vars inputs{gates, part(R, "R", direction, {columns_, size_}), joined(states, 0), lengths};
    if (extra) inputs.push_back(extra);
    return apply<opr::Recurrence>(param(direction), inputs).node->outputs();
  }

  NodeContext& node_;
  RecurrentCell cell_;
  bool batch_first_;
  std::vector<bool> reversed_;  // Per direction.
  Activations activations_;
  Var x_;
  Dim size_, columns_;
};

Vars rnn(NodeContext& node) {
  return Layer(node, RecurrentCell::Simple).convert();
}

Vars gru(NodeContext& node) {
  return Layer(node, node.flag("linear_before_reset") ? RecurrentCell::GruResetAfter : RecurrentCell::Gru)
      .convert();
}

Vars lstm(NodeContext& node) {
  return Layer(node, RecurrentCell::Lstm).convert();
}

}  // namespace

Converters recurrent_converters() {
  return {{"GRU", in_float32<gru>}, {"LSTM", in_float32<lstm>}, {"RNN", in_float32<rnn>}};
}

}  // namespace graven::importer
