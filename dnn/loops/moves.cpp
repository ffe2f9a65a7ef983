#include "dnn/loops/moves.h"

#include "dnn/geometry.h"
#include "dnn/portable/launch_list.h"
#include "schema/tensor.h"

namespace graven::dnn::loops {
namespace {

// Along the axis of a resize. Each is checked when a plan is made, and numerators must fit in an int.
constexpr int64_t kMostPixels = 1 << 14;

portable::ResizeTaps taps_of(const Problem& resize) {
  return std::get<portable::ResizeTaps>(portable::launches_for(resize).launches[0].functor);
}

std::optional<LinearSampling> sampling_over(int64_t denominator, const portable::ResizeTaps& taps) {
  constexpr double kRounding = 1e-14;
  const auto numerator = [&](int64_t pixel) {
    return (taps.position(static_cast<double>(pixel)) + 1) * static_cast<double>(denominator);
  };
  const auto end = static_cast<double>((taps.in + 1) * denominator);
  if (!(numerator(0) >= 0 && numerator(0) <= numerator(1) && numerator(taps.out - 1) < end * (1 - kRounding)))
    return std::nullopt;
  const LinearSampling sampling{std::llround(numerator(1) - numerator(0)), std::llround(numerator(0)),
                                denominator};
  for (int64_t pixel = 0; pixel < taps.out; ++pixel) {
    if (std::fabs(numerator(pixel) - static_cast<double>(sampling.step * pixel + sampling.start)) >
        end * kRounding)
      return std::nullopt;
  }
  return sampling;
}

std::optional<Indexer> repeated_pixels(const Problem& problem) {
  const portable::ResizeTaps taps = taps_of(problem);
  if (taps.interpolation != schema::Interpolation::Nearest || taps.in == 0 || taps.out % taps.in != 0 ||
      taps.out > kMostPixels)
    return std::nullopt;
  const int64_t repeats = taps.out / taps.in;
  for (int64_t pixel = 0; pixel < taps.out; ++pixel) {
    portable::ResizeTap tap{};
    taps.compute(pixel, &tap);
    if (tap.pixel != pixel / repeats) return std::nullopt;
  }
  const AxisSplit x = split_at(problem.inputs[0].shape, problem.param.as<schema::ResizeParam>().axis);
  return make_indexer({x.outer * x.extent, repeats, x.inner}, {x.inner, 0, 1});
}

}  // namespace

std::optional<Indexer> strided_move(const Problem& problem) {
  if (const auto* param = problem.as<op::Transpose>())
    return transpose_indexer(problem.inputs[0].shape, param->permutation);
  if (problem.is<op::Slice, op::Broadcast>())
    return std::get<portable::StridedCopy>(portable::launches_for(problem).launches[0].functor).source;
  return problem.is<op::Resize>() ? repeated_pixels(problem) : std::nullopt;
}

std::optional<LinearSampling> linear_sampling(const Problem& problem) {
  const portable::ResizeTaps taps = taps_of(problem);
  if (taps.interpolation != schema::Interpolation::Linear || taps.taps != 2 || taps.exclude_outside ||
      taps.alignment == schema::Alignment::Crop || !is_float(problem.outputs[0].dtype) || taps.in == 0 ||
      taps.out < 2 || std::max(taps.in, taps.out) > kMostPixels)
    return std::nullopt;
  return sampling_over(taps.alignment == schema::Alignment::Corners ? taps.out - 1 : 2 * taps.out, taps);
}

}  // namespace graven::dnn::loops
