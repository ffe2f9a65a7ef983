#include "importer/converters/blocked_weights.h"

#include <algorithm>

#include "importer/packed_codes.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/movement.h"

namespace graven::importer {

Var dequantize_blocks(const schema::BlockQuantizedParam& format, const Tensor& codes, size_t axis, Var scales,
                      Var zero_points) {
  opr::check_block_format(format);
  Graph& graph = scales.graph();
  const Dims shape = to_dims(codes.shape());
  Dims per_block = shape;
  per_block[axis] = ceil_div(shape[axis], Dim(format.block_size));
  opr::require_shape(scales.type(), per_block, "the tensor of scales");

  Axes axis_last = all_axes(shape.size());
  Axes back = axis_last;
  const auto place = static_cast<int64_t>(axis);
  std::rotate(axis_last.begin() + place, axis_last.begin() + place + 1, axis_last.end());
  std::rotate(back.begin() + place, back.end() - 1, back.end());
  const auto as_rows = [&](Var x) {
    return opr::reshape(opr::transpose(x, axis_last), {-1, per_block[axis]});
  };

  opr::BlockQuantizedMatrix w{
      format, opr::constant(graph, pack_codes(codes, axis, format.bits, format.block_size)), as_rows(scales)};
  const bool is_signed = codes.dtype() == DType::Int8;
  if (zero_points) {
    require(zero_points.dtype() == codes.dtype(), "the zero points are {}, but the codes are {}",
            zero_points.dtype(), codes.dtype());
    opr::require_shape(zero_points.type(), per_block, "the tensor of zero points");
    const double raise = is_signed ? 1 << (format.bits - 1) : 0;
    w.zero_points = opr::cast(opr::cast(as_rows(zero_points), DType::Int32) + raise, DType::UInt8);
  } else if (!is_signed) {
    w.zero_points =
        opr::constant(graph, Tensor::filled({DType::UInt8, to_shape(w.scales.shape()).value()}, 0));
  }
  const Var rows = opr::block_quantized_gather(w, opr::iota(graph, w.codes.shape()[0]), shape[axis]);
  return opr::transpose(opr::reshape(rows, permuted(shape, axis_last)), back);
}

}  // namespace graven::importer
