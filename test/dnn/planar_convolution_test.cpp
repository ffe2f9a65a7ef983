#include "opr/convolution.h"
#include "opr/layout.h"
#include "test/support/algorithms.h"

namespace graven::test {
namespace {

struct Case {
  Shape x, w;  // NHWC
  schema::ConvolutionParam param;
};

const Case kCases[] = {
    {{1, 70, 45, 1}, {1, 3, 3, 1}, {.pads_begin = {1, 1}, .pads_end = {1, 1}}},
    {{2, 4, 40, 30, 1}, {3, 2, 3, 2, 1}, {.strides = {1, 2, 1}, .dilations = {2, 1, 1}}},
    {{1, 40, 50, 2}, {5, 2, 2, 2}, {.strides = {2, 2}}},
    {{1, 21, 33, 3}, {2, 1, 1, 3}},
    {{2, 9, 101, 1}, {7, 5, 4, 1}, {.strides = {2, 3}, .pads_begin = {4, 7}, .pads_end = {0, 2}}},
    {{1, 12, 37, 21}, {1, 3, 3, 21}, {.dilations = {2, 3}, .pads_begin = {2, 0}}},
    {{1, 8, 40, 3}, {6, 4, 4, 1}, {.strides = {2, 2}, .pads_begin = {1, 1}, .groups = 3}},
    {{1, 7, 30, 10}, {4, 1, 2, 5}, {.strides = {2, 4}, .groups = 2}},
    {{2, 3500, 2}, {3, 7, 2}, {.pad_mode = schema::PadMode::SameUpper}},
    {{1, 5000, 1}, {9, 16, 1}, {.strides = {3}, .pads_begin = {5}}},
    {{1, 5, 6, 19, 2}, {2, 2, 3, 3, 2}, {.strides = {2, 1, 2}, .pads_end = {1, 0, 2}}},
};

Shape shape_of(Var x) {
  return to_shape(x.shape()).value();
}

Var channels_first(Var x) {
  Axes axes = all_axes(x.rank());
  std::rotate(axes.begin() + 1, axes.end() - 1, axes.end());
  return opr::transpose(x, axes);
}

// An input in NCHW, transposed to this shape.
Var from_planes(Fixture& f, Shape shape) {
  Axes axes = all_axes(shape.size());
  std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  return opr::transpose(f.input(shape), axes);
}

Var with_bias(Fixture& f, Var x, const Case& c) {
  schema::ConvolutionParam param = c.param;
  param.activation = {schema::ActivationKind::Silu, 0, 0};
  Shape channels(c.x.size(), 1);
  channels.back() = c.w[0];
  return opr::conv_bias({x, f.weight(c.w), f.weight(channels)}, param);
}

TEST_CASE("planar convolutions match the reference in both directions", "[algorithms]") {
  for (Case c : kCases) {
    CAPTURE(c.x, c.w);
    Fixture f;
    c.param.format = schema::Format::NHWC;
    const Var x = f.input(c.x);
    const Var y = with_bias(f, x, c);
    CHECK(check_algorithms(f, y).contains("planar"));
    const Var with_residual = opr::conv_bias({x, f.weight(c.w), f.input(shape_of(y))}, c.param);
    CHECK(check_algorithms(f, with_residual).contains("planar") == (c.w[0] == 1));
    CHECK(check_algorithms(f, opr::convolution_backward_data(f.input(c.w), f.input(shape_of(y)), x, c.param))
              .contains("planar"));
  }
}

TEST_CASE("convolutions by dot products match the reference", "[algorithms]") {
  const Case cases[] = {
      {{2, 37, 35, 16}, {3, 3, 3, 16}, {.pad_mode = schema::PadMode::SameUpper}},
      {{1, 50, 47, 19}, {1, 1, 1, 19}},
      {{1, 6, 40, 9}, {5, 2, 3, 9}, {.strides = {2, 3}, .pads_begin = {3, 4}, .pads_end = {0, 5}}},
      {{3, 70, 24}, {4, 7, 24}, {.dilations = {3}, .pads_begin = {9}}},
      {{1, 4, 3, 18, 8}, {2, 3, 2, 2, 8}, {.pads_begin = {1, 0, 1}, .pads_end = {1, 1, 0}}},
  };
  for (Case c : cases) {
    CAPTURE(c.x, c.w);
    Fixture f;
    c.param.format = schema::Format::NHWC;
    const Var x = f.input(c.x);
    const Var y = with_bias(f, x, c);
    CHECK(check_algorithms(f, y).contains("dots"));
    const Var with_residual = opr::conv_bias({x, f.weight(c.w), f.input(shape_of(y))}, c.param);
    CHECK(check_algorithms(f, with_residual).contains("dots"));
  }
}

TEST_CASE("planar convolutions take the place of transpositions", "[algorithms]") {
  const auto [reads_planes, writes_planes] =
      GENERATE(table<bool, bool>({{true, false}, {false, true}, {true, true}}));
  const bool transposes = GENERATE(false, true);
  for (Case c : kCases) {
    CAPTURE(c.x, c.w);
    c.param.format = schema::Format::NHWC;
    Fixture f, shapes;
    const Shape source = transposes ? shape_of(with_bias(shapes, shapes.input(c.x), c)) : c.x;
    const Var x = reads_planes ? from_planes(f, source) : f.input(source);
    const Var y = transposes ? opr::convolution_backward_data(f.weight(c.w), x, f.input(c.x), c.param)
                             : with_bias(f, x, c);
    CHECK(check_algorithms(f.finish({writes_planes ? channels_first(y) : y})).contains("planar_nchw"));
  }
}

}  // namespace
}  // namespace graven::test
