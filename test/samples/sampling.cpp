#include "opr/sampling.h"

#include "opr/neighborhood.h"
#include "test/support/samples.h"

namespace graven::test {
namespace {

using schema::Interpolation;
using schema::SampleBorder;

template <Interpolation kInterpolation, int64_t kAxis, int64_t kExtent>
Var resize(Fixture& f) {
  return apply<opr::Resize>({.axis = kAxis, .interpolation = kInterpolation, .antialias = true},
                            {f.input({2, 7, 9, 19})}, {kExtent});
}

template <Interpolation kInterpolation, SampleBorder kBorder>
Var grid_sample(Fixture& f) {
  return apply<opr::GridSample>({.interpolation = kInterpolation, .border = kBorder},
                                {f.input({2, 3, 4, 5}), f.input({2, 3, 6, 2}, -2, 2)});
}

const schema::PatchesParam kPatches{
    .window = {3, 2}, .strides = {2, 1}, .dilations = {1, 2}, .pads_begin = {1, 0}};

const AddSamples kSamples{
    resize<Interpolation::Nearest, 1, 16>,
    resize<Interpolation::Nearest, 3, 8>,
    resize<Interpolation::Linear, 2, 18>,
    resize<Interpolation::Linear, 3, 30>,
    resize<Interpolation::Cubic, 1, 2>,
    grid_sample<Interpolation::Linear, SampleBorder::Zero>,
    grid_sample<Interpolation::Cubic, SampleBorder::Reflect>,
    [](Fixture& f) {
      return apply<opr::ROIAlign>(
          {.spatial_scale = 3, .offset = 0.5, .least_extent = 1, .pooled_height = 2, .pooled_width = 3},
          {f.input({2, 3, 7, 8}), f.input({4, 5}, 0.3, 1.9)});
    },
    [](Fixture& f) {
      return apply<opr::DeformableConv>({.strides = {2, 1}, .pads_begin = {1, 1}, .groups = 2},
                                        {f.input({2, 6, 5, 4}), f.weight({4, 3, 2, 3}),
                                         f.input({2, 36, 3, 3}, -2, 2), f.input({2, 18, 3, 3})});
    },
    [](Fixture& f) { return apply<opr::LRN>({.n = 4, .alpha = 0.5}, {f.input({2, 7, 3})}); },
    [](Fixture& f) { return apply<opr::Images2Neibs>(kPatches, {f.input({2, 3, 6, 5})}); },
    [](Fixture& f) {
      return apply<opr::SlidingWindowTranspose>(kPatches, {f.input({2, 3, 3, 3, 3, 2})}, {6, 5});
    },
    [](Fixture& f) {
      return apply<opr::PoolingIndices>({.window = {3, 2}, .strides = {2, 2}}, {f.input({2, 3, 7, 6})});
    },
};

}  // namespace
}  // namespace graven::test
