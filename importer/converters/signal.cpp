// Fourier transforms, windows and the mel scale.
#include <numbers>

#include "importer/converter.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/fourier.h"
#include "opr/layout.h"
#include "opr/movement.h"

namespace graven::importer {
namespace {

using enum ElemwiseMode;
using opr::elemwise;

// It may come from data.
Dim extent(NodeContext& node, size_t index) {
  require(product(node.input(index).shape()) == 1, "input {} is {}, but must be one number", index,
          node.input(index).type());
  return node.extents(opr::reshape(node.input(index), {}))[0];
}

int64_t dft_axis(NodeContext& node) {
  if (node.opset() < 20) return node.integer("axis", 1);
  const Shape axis = node.has_input(2) ? node.constant(2).to_vector<int64_t>() : Shape{-2};
  require(axis.size() == 1, "the axis must be one number");
  return axis[0];
}

Vars dft(NodeContext& node) {
  const Var x = node.input(0);
  const opr::DFT::Param param{.onesided = node.flag("onesided"),
                              .inverse = node.flag("inverse"),
                              .axis = normalize_axis(dft_axis(node), x.rank())};
  const Dim given = x.shape()[param.axis];
  const Dim whole = param.onesided && param.inverse ? (given - 1) * 2 : given;
  return {apply<opr::DFT>(param, {x}, {node.has_input(1) ? extent(node, 1) : whole})};
}

Var stft_window(NodeContext& node, Var signal) {
  if (!node.has_input(2))
    return opr::filled(node.graph(), signal.dtype(), 1,
                       {node.has_input(3) ? extent(node, 3) : signal.shape()[1]});
  if (!node.has_input(3)) return node.input(2);
  const Dims length{extent(node, 3)};
  opr::require_shape(node.input(2).type(), length, "the window");
  return opr::reshape(node.input(2), length);
}

// PyTorch exports a real signal without its last axis, which ONNX Runtime accepts.
Vars stft(NodeContext& node) {
  const Var signal = node.input(0).rank() == 2 ? opr::unsqueeze(node.input(0), {2}) : node.input(0);
  opr::require_rank(signal.type(), 3, 3, "the signal");
  return {apply<opr::STFT>({.onesided = node.flag("onesided", true)}, {signal, stft_window(node, signal)},
                           {extent(node, 1)})};
}

Var as_real(NodeContext& node, Dim value) {
  return opr::dim_values(node.graph(), {value}, {}, DType::Float64);
}

// The sum of coefficients[k] * cos(2 pi k n / period).
Vars cosine_window(NodeContext& node, std::initializer_list<double> coefficients) {
  const Dim size = extent(node, 0);
  const Var period = as_real(node, node.flag("periodic", true) ? size : size - 1);
  const Var angle = opr::iota(node.graph(), size, DType::Float64) * (2 * std::numbers::pi) / period;
  Var window = opr::scalar_like(angle, *coefficients.begin());
  for (size_t k = 1; k < coefficients.size(); ++k)
    window = window + elemwise(Cos, {angle * static_cast<double>(k)}) * coefficients.begin()[k];
  return {opr::cast(window, node.dtype("output_datatype", DType::Float32))};
}

Vars hann_window(NodeContext& node) {
  return cosine_window(node, {0.5, -0.5});
}

Vars hamming_window(NodeContext& node) {
  if (node.opset() < 29) return cosine_window(node, {25.0 / 46, -21.0 / 46});
  return cosine_window(node, {node.real("alpha", 0.54), -node.real("beta", 0.46)});
}

Vars blackman_window(NodeContext& node) {
  return cosine_window(node, {0.42, -0.5, 0.08});
}

// A triangle for each band, whose corners are whole bins at even steps of log(1 + hertz / 700). As in ONNX's
// reference and ONNX Runtime, the last corner stops one step short of the upper edge.
Vars mel_weight_matrix(NodeContext& node) {
  constexpr double kKneeHertz = 700;
  const auto real = [&](size_t index) {
    return opr::cast(opr::reshape(node.input(index), {}), DType::Float64);
  };
  const Dim bands = extent(node, 0);
  const Dim length = extent(node, 1);
  const Var lowest = real(3);
  const Var step = opr::log((real(4) + kKneeHertz) / (lowest + kKneeHertz)) / as_real(node, bands + 2);
  const Var growth = elemwise(Expm1, {opr::iota(node.graph(), bands + 2, DType::Float64) * step});
  const Var hertz = lowest + (lowest + kKneeHertz) * growth;
  const Var corners = elemwise(Floor, {hertz * as_real(node, length + 1) / real(2)});
  const auto corner = [&](int64_t which) { return opr::slice_axis(corners, 0, which, bands); };

  const Var bin = positions_along(node.graph(), floor_div(length, 2) + 1, 0, 2, DType::Float64);
  const Var foot = opr::where(elemwise(Less, {bin, corner(1)}), corner(0), corner(2));
  const Var width = elemwise(Max, {elemwise(Abs, {corner(1) - foot}), 1.0});
  const Var weights = opr::relu(width - elemwise(Abs, {bin - corner(1)})) / width;
  return {opr::cast(weights, node.dtype("output_datatype", DType::Float32))};
}

}  // namespace

Converters signal_converters() {
  return {
      {"BlackmanWindow", blackman_window},    {"DFT", in_float32<dft>},
      {"HammingWindow", hamming_window},      {"HannWindow", hann_window},
      {"MelWeightMatrix", mel_weight_matrix}, {"STFT", in_float32<stft>},
  };
}

}  // namespace graven::importer
