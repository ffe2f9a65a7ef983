#include "test/cuda/cases.h"

namespace graven::test::cuda {
namespace {

TEST_CASE("halo tiles take any window, rank and channels", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const Case c = GENERATE(values<Case>({
      {{2, 19, 37, 32}, {32, 3, 3, 32}, {.pads_begin = {1, 1}, .pads_end = {1, 1}}},
      {{2, 17, 15, 3}, {45, 7, 7, 3}, {.strides = {2, 2}, .pads_begin = {3, 3}, .pads_end = {3, 3}}},
      {{1, 11, 19, 26}, {26, 3, 2, 26}, {.strides = {1, 3}, .dilations = {2, 3}, .pads_begin = {2, 0}}},
      {{1, 6, 7, 52}, {3, 3, 3, 52}, {.pads_begin = {4, 0}, .pads_end = {0, 4}}},
      {{2, 700, 16}, {48, 11, 16}, {.dilations = {5}, .pads_begin = {25}, .pads_end = {25}}},
      {{2, 5, 6, 7, 1},
       {12, 2, 3, 3, 1},
       {.strides = {2, 2, 1}, .pads_begin = {1, 1, 1}, .pads_end = {2, 1, 0}}},
  }));
  for (DType dtype : kShortFloats)
    CHECK(check_forward(c, dtype, Format::NHWC, ActivationKind::LeakyRelu).contains("halo"));
}

TEST_CASE("halo tiles bundle narrow groups", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const auto [groups, inputs, outputs] = GENERATE(table<int64_t, int64_t, int64_t>(
      {{11, 8, 8}, {3, 24, 24}, {19, 4, 4}, {13, 1, 2}, {21, 1, 1}, {5, 6, 3}, {2, 5, 7}}));
  const Case c{{3, 9, 8, groups * inputs},
               {groups * outputs, 3, 3, inputs},
               {.strides = {1, 2}, .pads_begin = {1, 1}, .pads_end = {1, 1}, .groups = groups}};
  for (DType dtype : kShortFloats) CHECK(check_forward(c, dtype).contains("halo"));
}

TEST_CASE("a block of halo tiles goes on to further ones", "[cuda][large]") {
  SKIP_WITHOUT_GPU();
  const Case c{{5, 300, 301, 2}, {1, 1, 3, 2}, {.pads_begin = {0, 1}}};
  CHECK(check_forward(c, DType::Float16).contains("halo"));
}

TEST_CASE("an infinity in a halo tile reaches only its own group and windows", "[cuda]") {
  SKIP_WITHOUT_GPU();
  Fixture f(GENERATE(from_range(kShortFloats)));
  const int64_t inputs = GENERATE(1, 4, 8);
  const TensorDesc desc{f.dtype, {2, 9, 8, 24}};
  const Var x = f.input_of(Tensor::build(desc, [&](void* data) {
    for (int64_t i = 0; i < desc.count(); ++i)
      store_element(data, f.dtype, i, i % 499 == 300 ? -INFINITY : std::sin(static_cast<double>(i)));
  }));
  const opr::ConvBias::Param param{.pads_begin = {1, 1}, .groups = 24 / inputs, .format = Format::NHWC};
  CHECK(check_on_gpu(f, opr::convolution(x, f.weight({48, 3, 3, inputs}), param)).contains("halo"));
}

}  // namespace
}  // namespace graven::test::cuda
