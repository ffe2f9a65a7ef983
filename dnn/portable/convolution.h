#pragma once

#include "base/type_list.h"
#include "dnn/math/indexer.h"
#include "dnn/math/window_adjoint.h"
#include "dnn/portable/activation.h"

// Every kind of convolution, with its two gradients. Each item is one element of the output.
namespace graven::dnn::portable {

// Where the weights of a convolution lie. The pixels of y are cut into blocks, each with a filter of its own;
// an ordinary convolution has one block.
struct Filters {
  WindowGeometry g;
  bool flipped;
  int64_t block_height, block_width;
  struct {
    int64_t sample, block, group, output, channel, tap;
  } strides;

  GRAVEN_HOST_DEVICE int64_t blocks_across() const { return g.width.out / block_width; }

  // The weight of channel 0 and output 0 of a group. `pixel` counts the pixels of y within a sample.
  GRAVEN_HOST_DEVICE int64_t at(int64_t sample, int64_t pixel, int64_t group, int64_t tap) const {
    const int64_t block = strides.block == 0 ? 0
                                             : pixel / g.width.out / block_height * blocks_across() +
                                                   pixel % g.width.out / block_width;
    return sample * strides.sample + block * strides.block + group * strides.group +
           (flipped ? g.taps() - 1 - tap : tap) * strides.tap;
  }
};

struct Convolution {
  Filters filters;
  bool is_masked = false;  // By input 2. Otherwise inputs 2 and 3 are added, where there are any.
  int addends = 0;
  Indexer bias;
  Activation activation;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const WindowGeometry& g = filters.g;
    const ImageIndex y = image_index(g, g.out_channels, g.out_pixels(), item);
    if (is_masked && io.integer(2, y.pixel) == 0) return io.store(0, item, 0);
    const int64_t group = y.channel / g.group_outputs();
    const ImageStrides xs = g.in_strides();
    typename Io::Real sum = 0;
    g.for_each_tap(g.out_pixel(y.pixel), [&](int64_t tap, int64_t pixel) {
      const int64_t x = offset_of(xs, {y.sample, group * g.group_inputs(), pixel});
      const int64_t w =
          filters.at(y.sample, y.pixel, group, tap) + y.channel % g.group_outputs() * filters.strides.output;
      for (int64_t c = 0, count = g.group_inputs(); c < count; ++c)
        sum += io.load(0, x + c * xs.channel) * io.load(1, w + c * filters.strides.channel);
    });
    if (addends > 0) sum += io.load(2, bias(item));
    if (addends > 1) sum += io.load(3, item);
    io.store(0, item, activation(sum));
  }
};

struct ConvolutionBackwardData {
  Filters filters;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const WindowGeometry& g = filters.g;
    const ImageIndex x = image_index(g, g.in_channels, g.in_pixels(), item);
    const int64_t group = x.channel / g.group_inputs();
    const ImageStrides ys = g.out_strides();
    typename Io::Real sum = 0;
    for_each_reader(g, x.pixel, [&](int64_t tap, int64_t pixel) {
      const int64_t y = offset_of(ys, {x.sample, group * g.group_outputs(), pixel});
      const int64_t w =
          filters.at(x.sample, pixel, group, tap) + x.channel % g.group_inputs() * filters.strides.channel;
      for (int64_t o = 0, count = g.group_outputs(); o < count; ++o)
        sum += io.load(0, w + o * filters.strides.output) * io.load(1, y + o * ys.channel);
    });
    io.store(0, item, sum);
  }
};

struct ConvolutionBackwardFilter {
  Filters filters;

  template <class Io>
  GRAVEN_HOST_DEVICE void operator()(const Io& io, int64_t item) const {
    const WindowGeometry& g = filters.g;
    const auto& strides = filters.strides;
    const int64_t group = item / strides.group;
    const int64_t block = strides.block == 0 ? 0 : item % strides.group / strides.block;
    const int64_t output = group * g.group_outputs() + item / strides.output % g.group_outputs();
    const int64_t channel = group * g.group_inputs() + item / strides.channel % g.group_inputs();
    const int64_t stored_tap = item / strides.tap % g.taps();
    const int64_t tap = filters.flipped ? g.taps() - 1 - stored_tap : stored_tap;
    typename Io::Real sum = 0;
    for (int64_t index = 0; index < g.depth.out * filters.block_height * filters.block_width; ++index) {
      const int64_t row =
          block / filters.blocks_across() * filters.block_height + index / filters.block_width;
      const int64_t pixel = row * g.width.out + block % filters.blocks_across() * filters.block_width +
                            index % filters.block_width;
      const int64_t source = source_of(g, g.out_pixel(pixel), tap);
      for (int64_t n = 0; source >= 0 && n < g.batch; ++n)
        sum += io.load(0, offset_of(g.in_strides(), {n, channel, source})) *
               io.load(1, offset_of(g.out_strides(), {n, output, pixel}));
    }
    io.store(0, item, sum);
  }
};

using ConvolutionFunctors = TypeList<Convolution, ConvolutionBackwardData, ConvolutionBackwardFilter>;

}  // namespace graven::dnn::portable
