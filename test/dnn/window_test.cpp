#include "opr/layout.h"
#include "opr/neighborhood.h"
#include "opr/pooling.h"
#include "test/support/algorithms.h"

namespace graven::test {
namespace {

using schema::Format;
using schema::PoolingMode;

// With the spatial extents of an image for each.
const std::pair<opr::Pooling::Param, Shape> kWindows[] = {
    {{.window = {3, 3}, .strides = {2, 2}, .pads_begin = {1, 1}, .pads_end = {1, 1}}, {70, 67}},
    {{.window = {9, 9}, .pads_begin = {4, 4}, .pads_end = {4, 4}}, {7, 21}},
    {{.window = {2, 3}, .strides = {3, 4}, .dilations = {2, 2}, .pads_end = {1, 1}, .ceil_mode = true},
     {12, 43}},
    {{.window = {2, 2, 2}, .strides = {2, 1, 2}, .pads_begin = {1, 0, 0}}, {4, 3, 10}},
    {{.window = {5}, .strides = {3}, .pads_begin = {2}, .pads_end = {4}}, {4000}},
    {{.window = {300}, .strides = {100}}, {1000}},
    {{.window = {2, 37}, .dilations = {1, 2}, .pads_begin = {0, 30}}, {9, 90}},
    {{.window = {3, 11}, .strides = {1, 2}}, {9, 51}},
    {{.window = {2, 9}, .strides = {1, 10}, .pads_begin = {1, 4}, .pads_end = {0, 8}}, {4, 95}},
    {{.window = {1, 1}}, {2, 1}},
};

Shape image(Shape extents, int64_t channels, Format format) {
  extents.insert(format == Format::NCHW ? extents.begin() : extents.end(), channels);
  extents.insert(extents.begin(), 2);
  return extents;
}

TEST_CASE("Pooling takes few channels, large windows and long lines", "[algorithms]") {
  const auto [format, channels] =
      GENERATE(std::pair{Format::NCHW, 2}, std::pair{Format::NHWC, 3}, std::pair{Format::NHWC, 5});
  for (auto [param, extents] : kWindows) {
    for (const DType dtype : {DType::Float32, DType::Float64, DType::Int8, DType::UInt8}) {
      for (const PoolingMode mode : schema::EnumValuesPoolingMode()) {
        if (!is_float(dtype) && mode != PoolingMode::Max) continue;
        param.mode = mode;
        param.format = format;
        Fixture f(dtype);
        const Var x = f.input(image(extents, channels, format), dtype == DType::UInt8 ? 0 : -128,
                              dtype == DType::UInt8 ? 256 : 20);
        CHECK(check_algorithms(f, opr::pooling(x, param)).contains("vector"));
      }
    }
  }
}

TEST_CASE("a pooling between transposes runs on the planes", "[algorithms]") {
  for (auto [param, extents] : kWindows) {
    Fixture f;
    Axes order = all_axes(extents.size() + 2);
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    param.format = Format::NHWC;
    const Var pooled = opr::pooling(opr::transpose(f.input(image(extents, 3, Format::NCHW)), order), param);
    CHECK(check_algorithms(f.finish({opr::transpose(pooled, inverse_permutation(order))}))
              .contains("planar_pooling"));
  }
}

TEST_CASE("PoolingIndices finds the first maximum, or the first NaN", "[algorithms]") {
  for (const auto& [param, extents] : kWindows) {
    Fixture f;
    const Shape shape = image(extents, 2, Format::NCHW);
    const Shape levels = f.random({DType::Int32, shape}, -9, 9).to_vector<int64_t>();
    std::vector<float> values(levels.begin(), levels.end());
    std::ranges::replace(values, 7.0F, NAN);
    CHECK(check_algorithms(f, apply<opr::PoolingIndices>(param, {f.input_of(Tensor::of(shape, values))}))
              .contains("lines"));
  }
}

TEST_CASE("Images2Neibs cuts patches from images and from columns", "[algorithms]") {
  const auto check = [](const schema::PatchesParam& param, const Shape& shape) {
    Fixture f;
    CHECK(check_algorithms(f, apply<opr::Images2Neibs>(param, {f.input(shape)})).contains("lines"));
  };
  check({.window = {3, 2}, .strides = {1, 2}, .dilations = {2, 1}, .pads_begin = {2, 1}}, {2, 3, 9, 11});
  check({.window = {5, 1}, .strides = {2, 1}, .pads_begin = {2, 0}, .pads_end = {3, 0}}, {2, 3, 20, 1});
}

TEST_CASE("SlidingWindowTranspose adds up the patches that overlap", "[algorithms]") {
  Fixture f;
  const schema::PatchesParam param{
      .window = {3, 2}, .strides = {1, 2}, .dilations = {2, 1}, .pads_begin = {2, 1}, .pads_end = {1, 0}};
  CHECK(check_algorithms(f, apply<opr::SlidingWindowTranspose>(param, {f.input({2, 3, 8, 6, 3, 2})}, {9, 11}))
            .contains("lines"));
}

TEST_CASE("LRN matches the reference along any axis", "[algorithms]") {
  for (const int64_t n : {1, 4, 5}) {
    Fixture f;
    const Var x = f.input({2, 7, 9, 19}, -30, 30);
    for (const int64_t axis : {1, 2, 3})
      CHECK(check_algorithms(
                f, apply<opr::LRN>({.n = n, .k = 2, .alpha = 0.01, .beta = 0.75, .axis = axis}, {x}))
                .contains("vector"));
  }
  Fixture f;
  const Var x = f.input_of(Tensor::of<float>({1, 9, 1}, {1, INFINITY, 2, 3, 0, 4, 5, NAN, 6}));
  CHECK(check_algorithms(f, apply<opr::LRN>({.n = 3, .k = 1, .alpha = 1, .beta = 0.5, .axis = 1}, {x}))
            .contains("vector"));
}

}  // namespace
}  // namespace graven::test
