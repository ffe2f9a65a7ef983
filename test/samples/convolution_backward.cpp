#include "opr/convolution.h"
#include "test/support/samples.h"

namespace graven::test {
namespace {

const schema::ConvolutionParam kGrouped{
    .strides = {2, 3}, .dilations = {2, 1}, .pads_begin = {1, 0}, .groups = 2};

const AddSamples kSamples{
    [](Fixture& f) {
      return opr::convolution_backward_data(
          f.weight({8, 3, 2, 5}), f.input({2, 4, 3, 8}), {},
          {.strides = {2, 2}, .pads_end = {1, 0}, .format = schema::Format::NHWC});
    },
    [](Fixture& f) {
      return opr::convolution_backward_data(f.input({6, 2, 3, 2}), f.input({2, 6, 3, 2}),
                                            f.input({2, 4, 9, 7}), kGrouped);
    },
    [](Fixture& f) {
      return opr::convolution_backward_filter(f.input({2, 4, 9, 7}), f.input({2, 6, 3, 2}),
                                              f.input({6, 2, 3, 2}), kGrouped);
    },
};

}  // namespace
}  // namespace graven::test
