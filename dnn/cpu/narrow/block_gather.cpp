// BlockQuantizedGather, from the codes as they are stored.
#include "dnn/block_quantized_geometry.h"
#include "dnn/cpu/host_device.h"
#include "dnn/cpu/narrow/family.h"
#include "dnn/portable/host.h"

namespace graven::dnn::cpu {
namespace {

void dequantize_row(const BlockGeometry& w, DType zero_point_type, const Call& call, int64_t row,
                    float* out) {
  const uint8_t* codes = call.in<uint8_t>(kCodesInput) + row * w.row_bytes();
  for (int64_t block = row * w.blocks, column = 0; column < w.columns; ++block) {
    const float scale = call.in<float>(kScalesInput)[block];
    const auto zero_point = static_cast<float>(
        w.has_zero_points ? load_element<double>(call.inputs[kZeroPointsInput], zero_point_type, block)
                          : w.default_zero_point());
    for (const int64_t end = std::min(column + w.block_size, w.columns); column < end; ++column)
      out[column] = (static_cast<float>(w.code(codes, 0, column)) - zero_point) * scale;
  }
}

KernelPtr create(const Problem& problem) {
  if (problem.outputs[0].dtype != DType::Float32) return nullptr;
  return make_kernel([w = block_geometry(problem), indices = problem.inputs[0],
                      zero_point_type = problem.inputs.back().dtype](const Call& call) {
    pool_of(call.stream).for_ranges(indices.count(), 3 * w.columns, [&](Range range, int) {
      for (int64_t at = range.begin; at < range.end; ++at) {
        const auto index = load_element<int64_t>(call.inputs[0], indices.dtype, at);
        if (index < -w.rows || index >= w.rows) portable::refuse_index(index, w.rows);
        dequantize_row(w, zero_point_type, call, index < 0 ? index + w.rows : index,
                       call.out<float>() + at * w.columns);
      }
    });
  });
}

}  // namespace

Algorithms block_gather_algorithms() {
  return {{"BlockQuantizedGather", "rows", create}};
}

}  // namespace graven::dnn::cpu
