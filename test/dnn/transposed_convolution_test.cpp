#include "opr/convolution.h"
#include "opr/elemwise.h"
#include "opr/reduce.h"
#include "test/support/algorithms.h"

namespace graven::test {
namespace {

struct Case {
  Shape x, w;
  schema::ConvolutionParam param;
};

const Case kCases[] = {
    {{2, 9, 8, 19}, {21, 3, 3, 19}, {.pads_begin = {1, 1}, .pads_end = {1, 1}}},
    {{1, 31, 30, 5}, {70, 4, 4, 5}, {.strides = {2, 2}, .pads_begin = {1, 2}}},
    {{2, 7, 8, 6}, {8, 1, 2, 3}, {.strides = {3, 2}, .dilations = {1, 2}, .groups = 2}},
    {{1, 1, 2, 4}, {600, 3, 3, 4}, {.strides = {2, 4}, .pads_begin = {1, 1}, .pads_end = {1, 1}}},
    {{5, 11, 9, 19},
     {19, 3, 5, 1},
     {.strides = {2, 1}, .pad_mode = schema::PadMode::SameLower, .groups = 19}},
    {{3, 17, 4}, {5, 4, 4}, {.strides = {3}, .dilations = {2}}},
    {{1, 5, 6, 7, 3}, {4, 2, 3, 2, 3}, {.strides = {2, 1, 3}, .pads_end = {1, 0, 2}}},
};

TEST_CASE("the fast backward convolutions agree with the reference", "[algorithms]") {
  const DType dtype = GENERATE(DType::Float32, DType::Float64);
  const bool is_constant = GENERATE(true, false);
  for (auto [x_shape, w_shape, param] : kCases) {
    Fixture f(dtype);
    param.format = schema::Format::NHWC;
    const Var x = f.input(x_shape);
    const Var w = is_constant ? f.weight(w_shape) : f.input(w_shape);
    const Var dy = f.input(to_shape(opr::convolution(x, w, param).shape()).value());
    for (Var gradient :
         {opr::convolution_backward_data(w, dy, x, param), opr::convolution_backward_filter(x, dy, w, param)})
      CHECK(check_algorithms(f, gradient)
                .contains(param.groups == 19 && dtype == DType::Float32 ? "depthwise" : "gemm"));
  }
}

TEST_CASE("the backward convolutions are the adjoints of the forward one") {
  for (auto [x_shape, w_shape, param] : kCases) {
    Fixture f(DType::Float64);
    param.format = schema::Format::NHWC;
    param.mode = GENERATE(schema::ConvolutionMode::CrossCorrelation, schema::ConvolutionMode::Convolution);
    const Var x = f.input(x_shape);
    const Var w = f.input(w_shape);
    const Var y = opr::convolution(x, w, param);
    const Var dy = f.input(to_shape(y.shape()).value());
    const auto dot = [](Var a, Var b) { return opr::sum(a * b, all_axes(a.rank())); };
    const Tensors forms = f.run(f.finish({dot(y, dy), dot(x, opr::convolution_backward_data(w, dy, x, param)),
                                          dot(w, opr::convolution_backward_filter(x, dy, w, param))}));
    CHECK(relative_error(forms[1], forms[0]) < 1e-10);
    CHECK(relative_error(forms[2], forms[0]) < 1e-10);
  }
}

}  // namespace
}  // namespace graven::test
