#include "schema/rnn.h"

#include <ranges>

#include "dnn/portable/launch_list.h"

namespace graven::dnn::portable {
namespace {

using enum RecurrentLayer::Phase;

std::vector<RecurrentLayer> layers_of(const Problem& problem, bool is_lstm) {
  using Kind = schema::ActivationKind;
  const auto& param = problem.param.as<schema::RNNParam>();
  const Shape& x = problem.inputs[0].shape;
  RecurrentLayer next{.is_lstm = is_lstm,
                      .has_bias = param.bias,
                      .nonlinearity = std::array{Kind::Tanh, Kind::Relu,
                                                 Kind::Identity}[static_cast<size_t>(param.nonlinearity)],
                      .steps = x[0],
                      .batch = x[1],
                      .directions = param.bidirectional ? 2 : 1,
                      .size = param.hidden_size,
                      .layers = param.num_layers,
                      .features = x[2]};
  std::vector<RecurrentLayer> layers;
  for (; next.layer < next.layers; ++next.layer) {
    layers.push_back(next);
    next.first_weight += next.directions * next.direction_weights();
    next.features = next.width();
  }
  return layers;
}

Launch launch_of(RecurrentLayer layer, RecurrentLayer::Phase phase, int64_t items, int64_t products) {
  layer.phase = phase;
  return {layer, items, 10 * products};
}

template <bool kIsLstm>
LaunchList forward(const Problem& problem) {
  LaunchList list;
  for (RecurrentLayer r : layers_of(problem, kIsLstm)) {
    for (r.step = 0; r.step <= r.steps; ++r.step)
      list.launches.push_back(launch_of(r, Step, r.batch * r.width(), r.direction_weights() / r.size));
  }
  return list;
}

template <bool kIsLstm>
LaunchList backward(const Problem& problem) {
  const std::vector<RecurrentLayer> layers = layers_of(problem, kIsLstm);
  LaunchList list;
  for (RecurrentLayer r : std::views::reverse(layers)) {
    const int64_t moments = r.steps * r.batch;
    for (r.step = r.steps - 1; r.step >= -1; --r.step)
      list.launches.push_back(launch_of(r, StepBack, r.batch * r.width(), r.rows()));
    list.launches.push_back(launch_of(r, ToInput, moments * r.features, r.directions * r.rows()));
    list.launches.push_back(launch_of(r, ToWeights, r.directions * r.direction_weights(), moments));
    list.workspace_bytes =
        (moments * r.directions * r.rows() + (moments + r.batch) * r.width()) * int64_t{sizeof(double)};
  }
  return list;
}

}  // namespace

Rows rnn_rows() {
  return {{"RNN", forward<false>, true},
          {"RNNBackward", backward<false>, true},
          {"LSTM", forward<true>, true},
          {"LSTMBackward", backward<true>, true}};
}

}  // namespace graven::dnn::portable
