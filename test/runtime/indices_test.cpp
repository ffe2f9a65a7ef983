#include "opr/indexing.h"
#include "opr/regions.h"
#include "opr/sampling.h"
#include "runtime/context.h"
#include "test/support/fixture.h"
#include "test/support/gpu.h"

namespace graven::test {
namespace {

// Builds a node that reads this index into an axis of 4.
using Indexing = std::function<Var(Fixture&, int64_t index)>;

Var indices(Fixture& f, int64_t index) {
  return f.input_of(Tensor::of<int64_t>({2, 1}, {0, index}));
}

Var box(Fixture& f, float sample, float reach = 2) {
  return f.input_of(Tensor::of<float>({1, 5}, {sample, -reach, 0, reach, reach}));
}

template <class Op>
Var gathered(Fixture& f, int64_t index) {
  return apply<Op>({}, {f.input({4, 1}), indices(f, index)});
}

template <class Op>
Var scattered(Fixture& f, int64_t index) {
  return apply<Op>({}, {f.input({4, 1}), indices(f, index), f.input({2, 1})});
}

Vars pooled(Fixture& f, Var boxes) {
  const Var image = f.input({4, 1, 3, 3});
  return {apply<opr::ROIAlign>({.pooled_height = 2, .pooled_width = 2}, {image, boxes}),
          apply<opr::ROIPooling>({}, {image, boxes, f.constant(Tensor::of<int64_t>({2}, {2, 2}))}),
          apply<opr::DeformablePSROIPooling>({}, {image, boxes, f.input({1, 2, 1, 1})})};
}

void check_indices_on(const std::string& device) {
  std::vector<Indexing> cases{gathered<opr::Gather>, gathered<opr::GatherND>, gathered<opr::GatherElements>,
                              scattered<opr::ScatterND>, scattered<opr::ScatterElements>};
  for (size_t kind = 0; kind < 3; ++kind)
    cases.emplace_back(
        [=](Fixture& f, int64_t index) { return pooled(f, box(f, static_cast<float>(index)))[kind]; });

  for (const Indexing& build : cases) {
    Fixture good;
    const Var output = build(good, 3);
    INFO(output.node->type->name << " on " << device);
    runtime::Context context(
        std::make_shared<runtime::Model>(good.finish({output}), dnn::open_device({device})));
    const auto run = [&](const Tensors& inputs) {
      for (size_t index = 0; index < inputs.size(); ++index) context.set_input(index, inputs[index]);
      context.run();
      return context.share_output(0);
    };
    for (int64_t index : std::initializer_list<int64_t>{4, -5, int64_t{1} << 32, INT64_MAX, INT64_MIN}) {
      Fixture bad;
      build(bad, index);
      CHECK_REFUSED(run(bad.inputs), "is out of range");
      check_close({run(good.inputs)}, good.run(good.graph));
    }
  }
}

// The image lies within -1 to 1, so a larger result has come from elsewhere.
void check_wild_boxes_on(const std::string& device) {
  for (float reach : {1e3F, 3e38F, -3e38F, INFINITY, NAN}) {
    Fixture f;
    for (const Tensor& result : f.run(f.finish(pooled(f, box(f, 0, reach))), device))
      CHECK(std::ranges::none_of(result.to_vector<double>(), [](double y) { return std::abs(y) > 1; }));
  }
}

TEST_CASE("indices and boxes from data are checked, and a failed run leaves its context usable") {
  const std::string device = GENERATE("cpu", "reference");
  check_indices_on(device);
  check_wild_boxes_on(device);
}

TEST_CASE("indices and boxes from data are checked on the GPU", "[cuda]") {
  SKIP_WITHOUT_GPU();
  check_indices_on("cuda");
  check_wild_boxes_on("cuda");
}

}  // namespace
}  // namespace graven::test
