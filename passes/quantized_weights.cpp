#include "passes/quantized_weights.h"

#include "dnn/geometry.h"
#include "opr/quantization.h"
#include "passes/fold_constants.h"

namespace graven::passes {
namespace {

constexpr int kMostNodes = 64;
// Quantisers give a channel that has all but died a bias that fills 32 bits. If its weights can add no more
// than this share of that, they are rounded to larger steps, which makes room for their sum.
constexpr double kNegligibleShare = 1.0 / 16;
// Of a bias that was stored as whole steps, or of a float32 sum.
constexpr double kRelativeRounding = 1e-6;

// The value of a weight, and what it would be if each integer behind it were one step from its zero point.
struct Evaluated {
  Tensor value, step;
  bool is_quantized = false;
};

std::optional<Evaluated> evaluate(runtime::Evaluator& evaluator, Var var,
                                  int& budget) {  // NOLINT(misc-no-recursion)
  if (var.constant()) return Evaluated{var.constant(), var.constant()};
  if (!var.node->foldable || --budget < 0) return std::nullopt;
  Tensors values;
  Tensors steps;
  bool is_quantized = var.node->is<opr::Dequantize>();
  for (Var input : var.node->inputs) {
    const std::optional<Evaluated> operand = evaluate(evaluator, input, budget);
    if (!operand) return std::nullopt;
    values.push_back(operand->value);
    steps.push_back(operand->step);
    is_quantized = is_quantized || operand->is_quantized;
  }
  if (!is_quantized || outgrows(*var.node)) return std::nullopt;
  if (var.node->is<opr::Dequantize>())
    steps = {Tensor::filled(values[0].desc(), 1), values[1], Tensor::filled(values[2].desc(), 0)};
  return Evaluated{evaluator.run(*var.node, values)[var.index], evaluator.run(*var.node, steps)[var.index],
                   true};
}

// Gives the most steps by which that can move a sum.
double coarsen(std::vector<int8_t>& integers, const dnn::AxisSplit& split, int64_t channel, float factor) {
  double lost = 0;
  for (int64_t outer = 0; outer < split.outer; ++outer) {
    const int64_t first = (outer * split.extent + channel) * split.inner;
    for (int8_t& value : std::span(integers).subspan(first, split.inner)) {
      const auto fine = static_cast<float>(value);
      const float coarse = std::rint(fine / factor);
      lost += std::abs(fine - coarse * factor);
      value = static_cast<int8_t>(coarse);
    }
  }
  return 255 * lost;
}

}  // namespace

std::optional<QuantizedWeights> quantized_weights(runtime::Evaluator& evaluator, Var weight,
                                                  size_t channel_axis) {
  int budget = kMostNodes;
  const std::optional<Evaluated> found = evaluate(evaluator, weight, budget);
  if (!found || !found->is_quantized || found->value.count() == 0) return std::nullopt;
  const dnn::AxisSplit split = dnn::split_at(found->value.shape(), static_cast<int64_t>(channel_axis));
  const auto* value = reinterpret_cast<const float*>(found->value.data());
  const auto* step = reinterpret_cast<const float*>(found->step.data());
  std::vector<int8_t> integers;
  integers.reserve(found->value.count());
  std::vector<float> scales(split.extent);
  std::vector<double> largest_sums(split.extent);
  for (int64_t run = 0; run < split.outer * split.extent; ++run) {
    const int64_t channel = run % split.extent;
    const float scale = scales[channel] = step[channel * split.inner];
    for (const float* end = value + split.inner; value != end; ++value) {
      const float steps = *value / scale;
      const float quantized_value = std::rint(steps);
      if (!(std::abs(steps - quantized_value) <= 1e-6F * std::abs(quantized_value)) ||
          quantized_value < -128 || quantized_value > 127)
        return std::nullopt;
      integers.push_back(static_cast<int8_t>(quantized_value));
      largest_sums[channel] += 255 * std::abs(quantized_value);
    }
  }
  return QuantizedWeights{found->value.shape(), split, std::move(integers), scales, largest_sums};
}

std::optional<IntegerWeights> with_bias(QuantizedWeights w, const std::vector<double>& bias, float x_scale,
                                        double allowed_error) {
  std::vector<int32_t> offsets;
  for (int64_t channel = 0; channel < w.channels.extent; ++channel) {
    const double step = x_scale * w.scales[channel];
    const double offset = bias[channel] / step;
    const double excess = (std::abs(offset) + w.largest_sums[channel] + 1) / INT32_MAX;
    if (!(excess < 0x1p60) || (excess > 1 && w.largest_sums[channel] > std::abs(offset) * kNegligibleShare))
      return std::nullopt;
    const float coarsening = excess > 1 ? std::ldexp(1.0F, std::ilogb(excess) + 2) : 1;
    const double rounded = std::rint(offset / coarsening);
    double error = std::abs(offset - rounded * coarsening);
    if (coarsening > 1) error += coarsen(w.integers, w.channels, channel, coarsening);
    if (error > allowed_error / std::abs(step) + kRelativeRounding * std::abs(offset)) return std::nullopt;
    w.scales[channel] *= coarsening;
    offsets.push_back(static_cast<int32_t>(rounded));
  }
  return IntegerWeights{Tensor::of(w.shape, w.integers), Tensor::of({w.channels.extent}, w.scales),
                        Tensor::of({w.channels.extent}, offsets)};
}

}  // namespace graven::passes
