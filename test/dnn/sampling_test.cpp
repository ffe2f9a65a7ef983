#include "opr/sampling.h"

#include "test/support/algorithms.h"

namespace graven::test {
namespace {

using schema::Interpolation;
using schema::SampleBorder;

bool blends(const Fixture& f, Var y) {
  return check_algorithms(f, y).contains("blend");
}

// On a grid of eighths, so that float32 finds the positions that float64 does.
Var coarse(Fixture& f, const Shape& shape, double reach) {
  std::vector<double> values = f.random({DType::Int64, shape}, -8 * reach, 8 * reach).to_vector<double>();
  return f.input_of(Tensor::build({f.dtype, shape}, [&](void* data) {
    for (int64_t i = 0; i < std::ssize(values); ++i) store_element(data, f.dtype, i, values[i] / 8);
  }));
}

TEST_CASE("Resize blends along any axis", "[algorithms]") {
  const DType dtype = GENERATE(DType::Float32, DType::Float64);
  for (const Shape& shape : {Shape{7, 11, 1}, Shape{1, 300, 1}, Shape{2, 11, 3}, Shape{2, 11, 75}}) {
    for (const Interpolation interpolation : schema::EnumValuesInterpolation()) {
      Fixture f(dtype);
      const Var x = f.input(shape);
      opr::Resize::Param param{.axis = 1, .interpolation = interpolation};
      CHECK(blends(f, apply<opr::Resize>(param, {x}, {501})));
      param.antialias = interpolation != Interpolation::Nearest;
      CHECK(blends(f, apply<opr::Resize>(param, {x}, {4})));
      param.alignment = schema::Alignment::Crop;
      param.crop_end = 1.5;
      param.extrapolation = 7;
      CHECK(blends(f, apply<opr::Resize>(param, {x}, {20})));
    }
  }
}

TEST_CASE("Resize copies the nearest pixels of any dtype", "[algorithms]") {
  for (const DType dtype : {DType::UInt8, DType::Float16, DType::Float32, DType::Int64}) {
    Fixture f(dtype);
    const Var x = f.input({5, 60, 3}, 0, 100);
    for (const int64_t axis : {0, 1, 2})
      CHECK(check_algorithms(f, apply<opr::Resize>({.axis = axis}, {x}, {41})).contains("runs"));
  }
}

TEST_CASE("Resize repeats single elements by a whole factor", "[algorithms]") {
  for (const Shape& shape : {Shape{900, 7}, Shape{1, 3}, Shape{1, 1}}) {
    for (const int64_t factor : {2, 3, 4, 21}) {
      Fixture f;
      CHECK(check_algorithms(f, apply<opr::Resize>({.axis = 1}, {f.input(shape)}, {shape[1] * factor}))
                .contains("repeat"));
    }
  }
}

TEST_CASE("GridSample matches the reference with few channels and with many", "[algorithms]") {
  const std::pair<Shape, Shape> shapes[] = {{{2, 3, 9, 7}, {2, 10, 13, 2}},
                                            {{2, 37, 9, 7}, {2, 10, 13, 2}},
                                            {{1, 19, 30, 30}, {1, 2, 3, 2}},
                                            {{1, 17, 3, 1, 4}, {1, 5, 4, 6, 3}},
                                            {{3, 1, 9}, {3, 70, 1}}};
  const DType dtype = GENERATE(DType::Float32, DType::Float64);
  const bool align_corners = GENERATE(false, true);
  for (const auto& [image, grid] : shapes) {
    for (const Interpolation interpolation : schema::EnumValuesInterpolation()) {
      for (const SampleBorder border : schema::EnumValuesSampleBorder()) {
        Fixture f(dtype);
        CHECK(
            blends(f, apply<opr::GridSample>(
                          {.interpolation = interpolation, .border = border, .align_corners = align_corners},
                          {f.input(image), coarse(f, grid, 1.5)})));
      }
    }
  }
}

TEST_CASE("GridSample takes coordinates that are not finite", "[algorithms]") {
  Fixture f;
  const Var grid =
      f.input_of(Tensor::of<float>({1, 1, 4, 2}, {NAN, 0, 0, INFINITY, -INFINITY, 1, 1e30, 0.5}));
  for (const SampleBorder border : {SampleBorder::Zero, SampleBorder::Clamp})
    CHECK(blends(f, apply<opr::GridSample>({.border = border}, {f.input({1, 2, 3, 3}), grid})));
}

TEST_CASE("ROIAlign matches the reference for boxes of any size and place", "[algorithms]") {
  using enum schema::ROIAlignMode;
  const std::vector<double> boxes{0, 1,  2,  9,  10, 1, -6, -3, 4,  5,  1, 3, 3, 3,  3,  0, 8,    9,  2,   1,
                                  1, 10, 10, 26, 18, 0, 40, 40, 44, 48, 1, 0, 0, 16, 16, 0, -600, -8, 600, 8};
  const DType dtype = GENERATE(DType::Float32, DType::Float64);
  const int64_t channels = GENERATE(3, 37);
  for (const auto mode : {Average, MaxTerm}) {
    for (const SampleBorder border : {SampleBorder::Zero, SampleBorder::Clamp}) {
      for (const auto& [bins, samples] : {std::pair{2, 0}, {16, 2}, {1, 1}, {2, 16}}) {
        Fixture f(dtype);
        const Var rois = f.input_of(Tensor::build({dtype, {8, 5}}, [&](void* data) {
          for (int64_t i = 0; i < std::ssize(boxes); ++i) store_element(data, dtype, i, boxes[i]);
        }));
        const opr::ROIAlign::Param param{.mode = mode,
                                         .border = border,
                                         .spatial_scale = 0.5,
                                         .offset = 0.25,
                                         .pooled_height = 2 * bins,
                                         .pooled_width = bins,
                                         .sample_height = samples,
                                         .sample_width = samples};
        CHECK(blends(f, apply<opr::ROIAlign>(param, {f.input({2, channels, 7, 9}, -2, 1), rois})));
      }
    }
  }
}

TEST_CASE("ROIAlign spreads an infinity as the reference does", "[algorithms]") {
  Fixture f;
  std::vector<float> image(25, 1);
  image[12] = INFINITY;
  const Var rois = f.input_of(Tensor::of<float>({2, 5}, {0, 0.5, 0.5, 4.5, 4.5, 0, 0, 0, 3, 3}));
  CHECK(blends(
      f, apply<opr::ROIAlign>({.mode = schema::ROIAlignMode::Average, .pooled_height = 2, .pooled_width = 2},
                              {f.input_of(Tensor::of({1, 1, 5, 5}, image)), rois})));
}

TEST_CASE("the CPU refuses a box in a sample that is not there") {
  Fixture f;
  const Var rois = f.input_of(Tensor::of<float>({1, 5}, {2, 0, 0, 1, 1}));
  const Var y = apply<opr::ROIAlign>({.mode = schema::ROIAlignMode::Average}, {f.input({2, 3, 4, 4}), rois});
  CHECK_REFUSED(f.run(f.finish({y}), "cpu"), "index 2 is out of range");
}

TEST_CASE("DeformablePatches matches the reference for any groups", "[algorithms]") {
  for (const auto& [groups, offset_groups] : {std::pair{1, 1}, {2, 3}, {18, 1}}) {
    Fixture f;
    const Vars operands{f.input({2, 6, 139, 36}), coarse(f, {2, 12 * offset_groups, 5, 69}, 3),
                        f.input({2, 6 * offset_groups, 5, 69})};
    CHECK(blends(f, apply<opr::DeformablePatches>({.strides = {1, 2}, .groups = groups}, operands, {2, 3})));
  }
}

}  // namespace
}  // namespace graven::test
