#include "dnn/cuda/gemm/staged_gemm.h"

#include <algorithm>

#include "dnn/cuda/common/linear.h"
#include "dnn/cuda/libraries/family.h"
#include "schema/matmul.h"

namespace graven::dnn::cuda {

bool can_be_staged(const Problem& problem, const Convolution& c) {
  const WindowGeometry& g = c.geometry;
  const auto fits_ints = [](const WindowAxis& axis) {
    return std::max({axis.in + axis.pad_begin + axis.pad_end, axis.stride, axis.dilation}) < 1 << 15;
  };
  return c.dtype == DType::Float32 && !device_of(problem).allows_tf32() && g.channels_last && g.groups == 1 &&
         is_planar(g) && !has_empty_input(problem) && fits_ints(g.height) && fits_ints(g.width) &&
         g.batch * std::max(g.in_strides().sample, g.out_strides().sample) < 1 << 30;
}

int64_t split_k_for(const GemmShape& shape, const Hardware& hardware) {
  constexpr int64_t kTileSide = 64, kTilesPerMultiprocessor = 8, kLeastK = 256;
  const int64_t tiles = shape.batch * ceil_div(shape.m, kTileSide) * ceil_div(shape.n, kTileSide);
  return std::max<int64_t>(
      1, std::min(kTilesPerMultiprocessor * hardware.multiprocessors / tiles, shape.k / kLeastK));
}

StagedGemm::StagedGemm(const Device& device, const GemmShape& shape, Staged staged) {
  const auto matrices = [&](int64_t rows, int64_t columns, bool transposed) {
    return TensorDesc{DType::Float32,
                      {shape.batch, transposed ? columns : rows, transposed ? rows : columns}};
  };
  const TensorDesc a = matrices(shape.m, shape.k, shape.transpose_a);
  const TensorDesc b = matrices(shape.k, shape.n, shape.transpose_b);
  const TensorDesc y = matrices(shape.m, shape.n, false);
  b_ = staged.a ? round_up(a.bytes(), kLibraryAlignment) : 0;
  y_ = b_ + (staged.b ? round_up(b.bytes(), kLibraryAlignment) : 0);
  rest_ = y_ + (staged.y ? round_up(y.bytes(), kLibraryAlignment) : 0);
  if (std::max({a.count(), b.count(), y.count()}) > INT32_MAX) return;
  kernel_ = cublas_gemm(
      {.op = "MatMul",
       .param = schema::MatMulParam{.transpose_a = shape.transpose_a, .transpose_b = shape.transpose_b},
       .inputs = {a, b},
       .outputs = {y},
       .constants = Tensors(2),
       .device = &device});
}

StagedGemm::Operands StagedGemm::in_workspace(const Call& call) const {
  const auto at = [&](int64_t offset) {
    return reinterpret_cast<float*>(static_cast<std::byte*>(call.workspace) + offset);
  };
  return {at(0), at(b_), at(y_)};
}

void StagedGemm::run(const Call& call, const Operands& operands) const {
  const void* const inputs[] = {operands.a, operands.b};
  void* const outputs[] = {operands.y};
  kernel_->run({inputs, outputs, static_cast<std::byte*>(call.workspace) + rest_, call.stream});
}

}  // namespace graven::dnn::cuda
