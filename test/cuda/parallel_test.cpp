#include "opr/indexing.h"
#include "opr/recurrence.h"
#include "opr/sampling.h"
#include "opr/selection.h"
#include "test/cuda/cases.h"

namespace graven::test::cuda {
namespace {

TEST_CASE("TopK on the GPU takes long lines, any axis, ties and NaN", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const auto [shape, axis, k] = GENERATE(table<Shape, int64_t, int64_t>({{{2, 20000}, 1, 50},
                                                                         {{1, 17000}, 1, 3000},
                                                                         {{700, 21}, 1, 2},
                                                                         {{3, 300, 40}, 1, 1},
                                                                         {{70, 100}, 1, 33},
                                                                         {{5, 1}, 1, 1}}));
  for (DType dtype :
       {DType::Float16, DType::Float32, DType::Float64, DType::Int32, DType::Int64, DType::UInt8}) {
    Fixture f(dtype);
    const Var x = f.input(shape, is_unsigned(dtype) ? 0 : -100, 100);
    for (bool largest : {false, true})
      CHECK(check_on_gpu(f, opr::top_k(x, k, axis, largest)[1]).contains("sorted"));
  }
  Fixture f;
  const Var odd = f.input_of(Tensor::of<float>({7}, {0.F, NAN, -0.F, -INFINITY, 0.F, INFINITY, -NAN}));
  CHECK(check_on_gpu(f, opr::top_k(odd, 7)[1]).contains("passes"));
}

TEST_CASE("TopK on the GPU tells 64-bit numbers apart by their last bits", "[cuda]") {
  SKIP_WITHOUT_GPU();
  constexpr int64_t kLarge = int64_t{1} << 60;
  const Tensor lines[] = {
      Tensor::of<int64_t>({6}, {kLarge, kLarge + 1, INT64_MIN, -1, kLarge + 1, INT64_MIN}),
      Tensor::of<uint64_t>({6}, {UINT64_MAX - 1, 0, UINT64_MAX, 1, 0, kLarge}),
      Tensor::of<double>({6}, {1, 1 + 1e-15, NAN, -0.0, 0, -INFINITY})};
  for (const Tensor& line : lines) {
    Fixture f;
    const Var x = f.input_of(line);
    for (bool largest : {false, true}) {
      const Names ran = check_on_gpu(f, opr::top_k(x, 6, 0, largest)[1]);
      CHECK((ran.contains("passes") && ran.contains("sorted")));
    }
  }
}

TEST_CASE("suppression on the GPU goes through many rounds of candidates", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const int64_t most = GENERATE(0, 70, 300);
  Fixture f;
  const auto scalar = [&](DType dtype, double value) {
    return f.input_of(Tensor::filled({dtype, {}}, value));
  };
  const Vars inputs{f.input({2, 300, 4}, 0, 1), f.input({2, 2, 300}),
                    scalar(DType::Int64, static_cast<double>(most)), scalar(DType::Float32, 0.5),
                    scalar(DType::Float32, -0.8)};
  CHECK(check_on_gpu(f, apply<opr::NonMaxSuppression>({}, inputs, {Dim(300)})).contains("sorted"));
}

TEST_CASE("updates that meet on the GPU are applied in their order", "[cuda]") {
  SKIP_WITHOUT_GPU();
  Fixture f(GENERATE(DType::Float32, DType::Float64, DType::Int32));
  const auto indices = [&](const Shape& shape) {
    return f.input_of(f.random({DType::Int64, shape}, -900, 900));
  };
  for (schema::ScatterMode mode : schema::EnumValuesScatterMode()) {
    const Var x = f.input({900, 3}, -2, 2);
    const Var outputs[] = {
        apply<opr::ScatterND>({.mode = mode}, {x, indices({5000, 1}), f.input({5000, 3}, -2, 2)}),
        apply<opr::ScatterElements>({.mode = mode}, {x, indices({3000, 2}), f.input({3000, 2}, -2, 2)})};
    for (Var output : outputs) CHECK(check_on_gpu(f, output).contains("sorted"));
  }
}

TEST_CASE("NonZero on the GPU keeps its order across chunks", "[cuda]") {
  SKIP_WITHOUT_GPU();
  Fixture f(GENERATE(DType::Bool, DType::Int32));
  CHECK(check_on_gpu(f, apply<opr::NonZero>({}, {f.input({70, 131}, -1, 2)})).contains("chunks"));
}

TEST_CASE("a cumulative sum on the GPU goes in chunks", "[cuda]") {
  SKIP_WITHOUT_GPU();
  Fixture f(GENERATE(DType::Float16, DType::Float32, DType::Int64));
  const bool exclusive = GENERATE(false, true), reverse = GENERATE(false, true);
  const Var y = apply<opr::Cumulative>({.axis = 1, .exclusive = exclusive, .reverse = reverse},
                                       {f.input({2, 5001, 3}, -3, 3)});
  CHECK(check_on_gpu(f, y).contains("chunks"));
}

TEST_CASE("the blocks of a persistent recurrence share their state at every step", "[cuda]") {
  SKIP_WITHOUT_GPU();
  using enum schema::RecurrentCell;
  const schema::RecurrentCell cell = GENERATE(Simple, Gru, GruResetAfter, Lstm);
  const auto [steps, batch, size] = GENERATE(table<int64_t, int64_t, int64_t>(
      {{40, 1, 300}, {30, 1, 128}, {6, 70, 256}, {9, 18, 130}, {5, 9, 400}, {3, 2300, 5}}));
  Fixture f;
  const int64_t columns = opr::gate_count(cell) * size;
  const Vars inputs{f.input({steps, batch, columns}), f.weight({columns, size}, -0.08, 0.08),
                    f.input({cell == Lstm ? 2 : 1, batch, size}),
                    f.input_of(f.random({DType::Int32, {batch}}, static_cast<double>(steps) - 3,
                                        static_cast<double>(steps)))};
  const schema::Activation sigmoid(ActivationKind::Sigmoid, 0, 0);
  const schema::Activation tanh(ActivationKind::Tanh, 0, 0);
  const Var y = apply<opr::Recurrence>(
      {.cell = cell, .reverse = batch > 1, .gate = sigmoid, .candidate = tanh, .output = tanh}, inputs);
  CHECK(check_on_gpu(f, y).contains("persistent"));
}

TEST_CASE("GridSample on the GPU shares its samples among channels", "[cuda]") {
  SKIP_WITHOUT_GPU();
  Fixture f(GENERATE(from_range(kShortFloats)));
  const opr::GridSample::Param param{
      .interpolation = schema::Interpolation::Linear,
      .border =
          GENERATE(schema::SampleBorder::Zero, schema::SampleBorder::Clamp, schema::SampleBorder::Reflect),
      .align_corners = GENERATE(false, true)};
  const Var y = apply<opr::GridSample>(param, {f.input({2, 19, 6, 7}), f.input({2, 5, 9, 2}, -1.5, 1.5)});
  CHECK(check_on_gpu(f, y).contains("channels"));
}

TEST_CASE("ROIAlign on the GPU shares its samples among channels", "[cuda]") {
  SKIP_WITHOUT_GPU();
  Fixture f(GENERATE(from_range(kShortFloats)));
  const int64_t samples = GENERATE(0, 2);
  const std::array boxes{1.0, 0.5, 1.0, 7.25, 9.0, 0.0, -4.0, 3.0, 30.0, 4.0, 1.0, 2.0, 2.0, 2.0, 2.0};
  const Var rois = f.input_of(Tensor::build({f.dtype, {3, 5}}, [&](void* data) {
    for (int64_t i = 0; i < std::ssize(boxes); ++i) store_element(data, f.dtype, i, boxes[i]);
  }));
  const opr::ROIAlign::Param param{.mode = schema::ROIAlignMode::Average,
                                   .spatial_scale = 1,
                                   .pooled_height = 3,
                                   .pooled_width = 4,
                                   .sample_height = samples,
                                   .sample_width = samples};
  CHECK(check_on_gpu(f, apply<opr::ROIAlign>(param, {f.input({2, 37, 11, 13}), rois})).contains("channels"));
}

}  // namespace
}  // namespace graven::test::cuda
