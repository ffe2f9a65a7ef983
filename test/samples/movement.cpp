#include "opr/movement.h"

#include "opr/indexing.h"
#include "test/support/samples.h"

namespace graven::test {
namespace {

using schema::BorderMode;
using schema::ScatterMode;

Var indices(Fixture& f, const Shape& shape, double extent, DType dtype = DType::Int64) {
  return f.input_of(f.random({dtype, shape}, -extent, extent));
}

template <BorderMode kMode, int64_t kChannels>
Var pad(Fixture& f) {
  return opr::pad(f.input({2, 3, 4, 5}), {0, 4, 1, kChannels}, {0, 0, 9, 0}, kMode, f.input({}));
}

const AddSamples kSamples{
    [](Fixture& f) { return opr::slice(f.input({4, 9, 6}), {1, 8, 0}, {2, 3, 6}, {1, -3, 1}); },
    [](Fixture& f) { return opr::slice_axis(f.input({5, 9}), 1, 1, 4, 2); },
    [](Fixture& f) { return opr::broadcast_to(f.input({3, 1}), {2, 3, 5}); },
    [](Fixture& f) { return opr::iota(*f.graph, 7, f.dtype); },
    pad<BorderMode::Constant, 0>,
    pad<BorderMode::Constant, 2>,
    pad<BorderMode::Reflect, 0>,
    pad<BorderMode::Edge, 1>,
    pad<BorderMode::Wrap, 7>,
    [](Fixture& f) { return opr::gather(f.input({2, 5, 3}), indices(f, {2, 4}, 5, DType::Int32), 1); },
    [](Fixture& f) { return opr::gather_elements(f.input({3, 5, 4}), indices(f, {2, 7, 3}, 5), 1); },
    [](Fixture& f) {
      return apply<opr::GatherND>({.batch_axes = 1}, {f.input({2, 3, 4, 5}), indices(f, {2, 6, 2}, 3)});
    },
    [](Fixture& f) {
      return apply<opr::ScatterND>({.mode = ScatterMode::Max},
                                   {f.input({3, 4, 5}), indices(f, {9, 2}, 3), f.input({9, 5})});
    },
    [](Fixture& f) {
      return apply<opr::ScatterElements>({.mode = ScatterMode::Add, .axis = 1},
                                         {f.input({3, 4}), indices(f, {2, 6}, 4), f.input({2, 6})});
    },
};

}  // namespace
}  // namespace graven::test
