#include <cfloat>

#include "opr/matmul.h"
#include "test/cuda/cases.h"

namespace graven::test::cuda {
namespace {

TEST_CASE("the implicit GEMM matches the reference with every tile", "[cuda]") {
  SKIP_WITHOUT_HOPPER();
  const DType dtype = GENERATE(DType::Float16, DType::BFloat16);
  const Case cases[] = {
      {{2, 13, 11, 24}, {136, 1, 1, 24}, {}},
      {{1, 9, 8, 40}, {16, 1, 1, 40}, {.strides = {2, 3}}},
      {{1, 5, 5, 20}, {8, 1, 1, 20}, {}},
      {{2, 17, 15, 3}, {40, 7, 7, 3}, {.strides = {2, 2}, .pads_begin = {3, 3}, .pads_end = {3, 3}}},
      {{1, 9, 12, 4}, {8, 2, 4, 4}, {.strides = {1, 4}}},
      {{1, 6, 7, 3}, {8, 3, 3, 3}, {.pads_begin = {4, 0}, .pads_end = {0, 4}}},
      {{1, 11, 9, 16}, {24, 3, 2, 16}, {.dilations = {2, 3}, .pads_begin = {2, 0}}},
      {{2, 32, 16, 3}, {8, 16, 16, 3}, {.strides = {16, 16}}},
      {{2, 33, 8}, {8, 5, 8}, {.strides = {2}, .pads_begin = {2}}},
      {{2, 3, 6, 7, 8}, {8, 1, 3, 3, 8}, {.strides = {1, 2, 1}, .pads_begin = {0, 1, 1}}},
      {{2, 5, 6, 7, 8},
       {16, 3, 1, 1, 8},
       {.strides = {2, 1, 1}, .pads_begin = {1, 0, 0}, .pads_end = {1, 0, 0}}},
  };
  for (const Case& c : cases) CHECK(check_forward(c, dtype).contains("gemm_128x128"));
  const Case deep{{1, 9, 9, 136}, {40, 3, 3, 136}, {.pads_begin = {1, 1}, .pads_end = {1, 1}}};
  CHECK(check_forward(deep, dtype).contains("gemm_64x64_split_k"));
}

TEST_CASE("the implicit GEMM takes groups and volumes", "[cuda]") {
  SKIP_WITHOUT_HOPPER();
  const Case cases[] = {
      {{3, 9, 8, 48}, {120, 3, 3, 16}, {.strides = {2, 1}, .pads_begin = {1, 1}, .groups = 3}},
      {{2, 7, 5, 144}, {272, 1, 1, 72}, {.groups = 2}},
      {{2, 40, 16}, {16, 4, 8}, {.dilations = {5}, .pads_begin = {15}, .groups = 2}},
      {{2, 5, 6, 7, 72},
       {24, 2, 3, 3, 72},
       {.strides = {1, 2, 1}, .pads_begin = {1, 1, 1}, .pads_end = {2, 1, 0}}},
      {{2, 9, 4, 5, 8},
       {40, 3, 1, 2, 8},
       {.strides = {2, 1, 3}, .dilations = {2, 1, 1}, .pads_begin = {2, 0, 0}}},
  };
  for (const Case& c : cases) CHECK(check_forward(c, DType::Float16).contains("gemm_ping_pong"));

  // A step of K is longer than a group, and must not read the next.
  Fixture f(DType::Float16);
  std::vector<Half> channels(16, Half(1.F));
  channels[8] = Half(INFINITY);
  const Var y = opr::convolution(f.input_of(Tensor::of<Half>({1, 1, 1, 16}, channels)),
                                 f.weight({16, 1, 1, 8}), {.groups = 2, .format = Format::NHWC});
  CHECK(check_on_gpu(f, y).contains("gemm_64x32"));
}

TEST_CASE("a block of the implicit GEMM goes on to further tiles", "[cuda][large]") {
  SKIP_WITHOUT_HOPPER();
  const Case cases[] = {{{3, 300, 240, 8}, {8, 1, 1, 8}, {}}, {{1, 300, 240, 8}, {8, 1, 2, 8}, {}}};
  for (const Case& c : cases) CHECK(check_forward(c, DType::Float16).contains("gemm_128x128"));
}

TEST_CASE("ping-pong warpgroups take several tiles each, round the ring of stages", "[cuda][large]") {
  SKIP_WITHOUT_HOPPER();
  const auto [c, name] = GENERATE(table<Case, std::string>(
      {{{{2, 130, 101, 72}, {8, 1, 1, 72}, {}}, "gemm_ping_pong_multicast"},
       {{{1, 90, 81, 8}, {520, 1, 1, 8}, {}}, "gemm_ping_pong_multicast"},
       {{{2, 160, 161, 8}, {8, 3, 3, 8}, {.pads_begin = {1, 1}, .pads_end = {1, 1}}}, "gemm_ping_pong"}}));
  CHECK(check_forward(c, DType::Float16, Format::NHWC, ActivationKind::Gelu).contains(name));
}

TEST_CASE("the GEMM for any tensor cores takes any channels, groups and rank", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const Case cases[] = {
      {{2, 13, 11, 24}, {136, 1, 1, 24}, {}},
      {{2, 17, 15, 3}, {45, 7, 7, 3}, {.strides = {2, 2}, .pads_begin = {3, 3}, .pads_end = {3, 3}}},
      {{1, 11, 9, 26}, {26, 3, 2, 26}, {.dilations = {2, 3}, .pads_begin = {2, 0}}},
      {{1, 6, 7, 52}, {4, 3, 3, 52}, {.pads_begin = {4, 0}, .pads_end = {0, 4}}},
      {{2, 9, 8, 48}, {48, 3, 3, 16}, {.strides = {2, 1}, .pads_begin = {1, 1}, .groups = 3}},
      {{1, 9, 8, 10}, {134, 1, 1, 5}, {.groups = 2}},
      {{2, 5, 6, 7, 8},
       {9, 2, 3, 3, 8},
       {.strides = {1, 2, 1}, .pads_begin = {1, 1, 1}, .pads_end = {2, 1, 0}}},
  };
  const Case deep{{2, 30, 96}, {74, 24, 48}, {.pads_begin = {12}, .pads_end = {12}, .groups = 2}};
  for (DType dtype : kShortFloats) {
    for (const Case& c : cases) CHECK(check_forward(c, dtype).contains("mma_128x64"));
    CHECK(check_forward(deep, dtype, Format::NHWC, ActivationKind::Gelu).contains("mma_64x64_split_k"));
    Fixture f(dtype);
    CHECK(check_on_gpu(f, opr::matmul(f.input({3, 50, 196}), f.weight({196, 70}))).contains("mma_64x32"));
  }
}

TEST_CASE("cuBLAS takes operands that are broadcast along some axes of the batch", "[cuda]") {
  SKIP_WITHOUT_GPU();
  const auto [a, b] =
      GENERATE(table<Shape, Shape>({{{2, 3, 40, 24}, {3, 24, 17}}, {{2, 1, 40, 24}, {3, 24, 17}}}));
  for (DType dtype : kShortFloats) {
    Fixture f(dtype);
    CHECK(check_on_gpu(f, apply<opr::MatMul>({}, {f.input(a), f.weight(b), f.weight({17})}))
              .contains("cublas_broadcast"));
  }
}

TEST_CASE("a GEMM of split floats keeps infinities, NaN and the largest float", "[cuda]") {
  SKIP_WITHOUT_GPU();
  Fixture f;
  const auto payload = std::bit_cast<float>(0x7fffffffU);
  const Var x =
      f.input_of(Tensor::of<float>({5, 2}, {INFINITY, 1, -INFINITY, 0.3F, payload, 2, -FLT_MAX, 0, 0, 0}));
  const Var w = f.constant(Tensor::of<float>({2, 3}, {1, -0.3F, 0, 0.5F, 0.7F, 1}));
  CHECK(check_on_gpu(f, opr::matmul(x, w)).contains("mma_64x32"));
}

TEST_CASE("a GEMM of split floats does not drift over a long sum", "[cuda]") {
  SKIP_WITHOUT_GPU();
  Fixture f;
  const GraphPtr graph = f.finish({opr::matmul(f.input({64, 4096}, 0.5, 1), f.weight({4096, 64}, 0.5, 1))});
  CHECK(relative_error(f.run(graph, "cuda")[0], f.run(graph)[0]) < 1e-6);
}

}  // namespace
}  // namespace graven::test::cuda
