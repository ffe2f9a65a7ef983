#pragma once

#include "base/type_list.h"
#include "dnn/math/linear_geometry.h"
#include "dnn/math/requantization.h"
#include "dnn/math/window_adjoint.h"

// The definitions of the quantised operators. Each item is one element of the output.
namespace graven::dnn::portable {

// Quantize, or Dequantize.
struct Quantize {
  bool is_inverse, is_signed;
  Indexer scale_at, zero_point_at;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const auto grid = math::Grid::of(static_cast<float>(io.load(1, scale_at(item))),
                                     static_cast<int32_t>(io.integer(2, zero_point_at(item))), is_signed);
    if (is_inverse) return io.store(0, item, grid.value_of(static_cast<int32_t>(io.integer(0, item))));
    const float steps = grid.nearest(static_cast<float>(io.load(0, item)) / grid.scale);
    io.store(0, item, static_cast<int32_t>(steps) + grid.zero_point);
  }
};

template <class Io>
GRAVEN_HOST_DEVICE float addend_of(const Io& io, int64_t item, const math::Requantization& steps) {
  if (steps.z_input == 0) return 0;
  return steps.z_dtype == schema::DType::Float32
             ? static_cast<float>(io.load(steps.z_input, item))
             : steps.z.value_of(static_cast<int32_t>(io.integer(steps.z_input, item)));
}

template <class Io>
GRAVEN_HOST_DEVICE void store_result(const Io& io, int64_t item, const math::Requantization& steps,
                                     int32_t sum, float scale, float addend) {
  if (steps.y_dtype == schema::DType::Int32) return io.store(0, item, sum);
  const float value = steps.value_of(sum, scale, addend);
  if (steps.y_dtype == schema::DType::Float32) return io.store(0, item, value);
  io.store(0, item, static_cast<int32_t>(steps.y.steps_to(value)) + steps.y.zero_point);
}

// A sum wraps at 32 bits.
template <class Io>
GRAVEN_HOST_DEVICE void store_sum(const Io& io, int64_t item, const math::Requantization& steps, int64_t sum,
                                  float scale) {
  store_result(io, item, steps, static_cast<int32_t>(sum), scale, addend_of(io, item, steps));
}

struct QuantizedLinear {
  LinearGeometry linear;
  math::Requantization steps;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const WindowGeometry& g = linear.g;
    const ImageIndex y = image_index(g, g.out_channels, g.out_pixels(), item);
    const ImageStrides xs = g.in_strides();
    const int64_t sample = linear.x_sample(y.sample);
    const int64_t first_channel = y.channel / g.group_outputs() * g.group_inputs();
    const int64_t filter = linear.filter_of(y.sample);
    int64_t sum = io.integer(3, y.channel);
    g.for_each_tap(g.out_pixel(y.pixel), [&](int64_t tap, int64_t pixel) {
      const int64_t x = offset_of(xs, {sample, first_channel, pixel});
      const int64_t w = linear.weight_at(filter, y.channel, tap);
      for (int64_t c = 0, count = g.group_inputs(); c < count; ++c)
        sum += (io.integer(0, x + c * xs.channel) - steps.x.zero_point) *
               io.integer(1, w + c * linear.w_strides.channel);
    });
    store_sum(io, item, steps, sum, steps.x.scale * static_cast<float>(io.load(2, y.channel)));
  }
};

struct QuantizedAdd {
  math::Requantization steps;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    store_sum(io, item, steps, io.integer(0, item) - steps.x.zero_point, steps.x.scale);
  }
};

struct QuantizedPooling {
  WindowGeometry g;
  bool counts_padding;
  math::Requantization steps;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const ImageIndex y = image_index(g, g.out_channels, g.out_pixels(), item);
    const Pixel place = g.out_pixel(y.pixel);
    int64_t sum = 0;
    int64_t count = 0;
    g.for_each_tap(place, [&](int64_t /*tap*/, int64_t pixel) {
      sum += io.integer(0, offset_of(g.in_strides(), {y.sample, y.channel, pixel})) - steps.x.zero_point;
      ++count;
    });
    if (counts_padding) count = g.padded_taps(place);
    store_sum(io, item, steps, sum, steps.x.scale / static_cast<float>(count));
  }
};

using QuantizationFunctors = TypeList<Quantize, QuantizedAdd, QuantizedLinear, QuantizedPooling>;

}  // namespace graven::dnn::portable
