// MatMulNBits, MatMulBnb4 and GatherBlockQuantized.
#include <algorithm>
#include <numeric>

#include "importer/converters/blocked_weights.h"
#include "importer/converters/microsoft/family.h"
#include "importer/converters/microsoft/operands.h"
#include "importer/narrow_weights.h"
#include "importer/packed_codes.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/indexing.h"
#include "opr/layout.h"
#include "opr/movement.h"

namespace graven::importer::microsoft {
namespace {

enum MatMulInput : size_t { A, Codes, Scales, ZeroPoints, Groups, Bias };

// GPTQ may give each column of w any block. Sorting them, and those of x alike, makes the blocks runs again.
void sort_by_block(NodeContext& node, Var& x, opr::BlockQuantizedMatrix& w, int64_t depth) {
  const Shape blocks = node.constant(Groups).to_vector<int64_t>();
  require(std::ssize(blocks) >= depth, "g_idx has {} entries, but K is {}", blocks.size(), depth);
  Shape order(depth);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t column) { return blocks[column]; });
  for (int64_t column = 0; column < depth; ++column) {
    require(blocks[order[column]] == column / w.format.block_size,
            "g_idx is not supported unless it gives block_size columns to each block but the last");
  }
  if (std::ranges::is_sorted(order)) return;

  const int64_t rows = w.codes.shape()[0].value();
  const int64_t padded = round_up(depth, w.format.block_size);
  const Tensor codes = unpacked(node, Codes, w.format.bits, {rows, padded});
  const Tensor sorted = Tensor::build({DType::UInt8, {rows, depth}}, [&](void* data) {
    auto* next = static_cast<std::byte*>(data);
    for (int64_t row = 0; row < rows; ++row) {
      const std::byte* line = codes.data() + row * padded;
      next = std::ranges::transform(order, next, [&](int64_t column) { return line[column]; }).out;
    }
  });
  w.codes = opr::constant(node.graph(), pack_codes(sorted, 1, w.format.bits, w.format.block_size));
  x = opr::gather(x, opr::constant(node.graph(), Tensor::of({depth}, order)), -1);
}

Vars matmul_n_bits(NodeContext& node) {
  refuse_flag(node, "weight_prepacked");
  refuse_inputs_after(node, Bias);
  const schema::BlockQuantizedParam format{.bits = node.integer("bits", 4),
                                           .block_size = node.required<int64_t>("block_size"),
                                           .may_round_x = may_round_x(node)};
  opr::check_block_format(format);
  const int64_t rows = positive_attribute(node, "N");
  const int64_t depth = positive_attribute(node, "K");
  const int64_t blocks = ceil_div(depth, format.block_size);

  opr::require_rank(node.input(A).type(), 1, kMaxRank, "A");
  Dims shape = node.input(A).shape();
  require(may_equal(shape.back(), depth), "A is {}, but K is {}", shape, depth);
  shape.back() = depth;
  Var x = opr::reshape(node.input(A), shape);
  // An empty B stands for a projection that was left out.
  if (product(node.input(Codes).shape()) == 0) {
    shape.back() = rows;
    return {plus_input(opr::filled(node.graph(), x.dtype(), 0, shape), node, Bias)};
  }

  opr::BlockQuantizedMatrix w{
      format, opr::reshape(node.input(Codes), {rows, blocks, format.block_size * format.bits / 8}),
      opr::reshape(node.input(Scales), {rows, blocks})};
  if (node.has_input(ZeroPoints)) {
    w.zero_points =
        is_float(node.input(ZeroPoints).dtype())
            ? opr::reshape(node.input(ZeroPoints), {rows, blocks})
            : opr::constant(node.graph(), unpacked(node, ZeroPoints, format.bits, {rows, blocks}));
  }
  if (node.has_input(Groups)) sort_by_block(node, x, w, depth);
  return {plus_input(opr::block_quantized_matmul(x, w), node, Bias)};
}

// The values of bitsandbytes' two kinds of 4-bit float, by code.
constexpr float kFp4[] = {0,     1.F / 192,  2.F / 3,  1,  1.F / 3,  .5F,  1.F / 6,  .25F,
                          -0.0F, -1.F / 192, -2.F / 3, -1, -1.F / 3, -.5F, -1.F / 6, -.25F};
constexpr float kNf4[] = {-1,          -.6961928F, -.52507305F, -.3949175F, -.28444138F, -.18477343F,
                          -.09105004F, 0,          .0795803F,   .1609302F,  .2461123F,   .33791524F,
                          .44070983F,  .562617F,   .72295684F,  1};

// Those levels are not evenly spaced, so the weight is stored decoded.
Vars matmul_bnb4(NodeContext& node) {
  node.ignore("training_mode");
  refuse_unless(node, "transB", 1);
  const int64_t kind = node.required<int64_t>("quant_type"),
                block_size = positive_attribute(node, "block_size");
  require(kind == 0 || kind == 1, "quant_type is {}", kind);
  const Shape shape{positive_attribute(node, "N"), positive_attribute(node, "K")};
  const int64_t count = element_count(shape);
  // The first code of a byte lies in its high bits.
  const Tensor codes = unpacked(node, Codes, 4, {round_up(count, 2)});
  const std::vector<double> scales = node.constant(Scales).to_vector<double>();
  require(std::ssize(scales) == ceil_div(count, block_size),
          "absmax has {} entries for {} weights in blocks of {}", scales.size(), count, block_size);
  const Tensor decoded = Tensor::build({DType::Float32, shape}, [&](void* data) {
    for (int64_t at = 0; at < count; ++at)
      static_cast<float*>(data)[at] = (kind == 0 ? kFp4 : kNf4)[std::to_integer<int>(codes.data()[at ^ 1])] *
                                      static_cast<float>(scales[at / block_size]);
  });
  const Var w = opr::cast(opr::constant(node.graph(), decoded), node.input(A).dtype());
  return standard_operator(node, "MatMul", {node.input(A), opr::transpose(w, {1, 0})});
}

enum GatherInput : size_t { Table, Indices, TableScales, TableZeroPoints };

// A table of uint8 has its codes, and its zero points, packed along the last axis.
Var dequantized_bytes(NodeContext& node, const schema::BlockQuantizedParam& format, size_t axis) {
  opr::check_block_format(format);
  Shape shape = node.constant(Table).shape();
  shape.back() *= 8 / format.bits;
  const Tensor codes = unpacked(node, Table, format.bits, shape);
  shape[axis] = ceil_div(shape[axis], format.block_size);
  if (!node.has_input(TableZeroPoints)) {
    // As signed codes around 0, which need no zero points.
    const Tensor centered = Tensor::build({DType::Int8, codes.shape()}, [&](void* data) {
      std::ranges::transform(codes.bytes(), static_cast<int8_t*>(data), [&](std::byte code) {
        return static_cast<int8_t>(std::to_integer<int>(code) - (1 << (format.bits - 1)));
      });
    });
    return dequantize_blocks(format, centered, axis, node.input(TableScales), Var());
  }
  const Var zero_points = opr::constant(node.graph(), unpacked(node, TableZeroPoints, format.bits, shape));
  return dequantize_blocks(format, codes, axis, node.input(TableScales), zero_points);
}

Var dequantized_table(NodeContext& node) {
  const size_t axis = normalize_axis(node.integer("quantize_axis", 1), node.input(Table).rank());
  schema::BlockQuantizedParam format{.bits = node.integer("bits", 4),
                                     .block_size = node.integer("block_size", 128)};
  const std::optional<int64_t> narrow_bits = node.attribute<int64_t>(kCodeBitsAttribute);
  if (!narrow_bits) return dequantized_bytes(node, format, axis);
  format.bits = *narrow_bits;
  return dequantize_blocks(format, node.constant(Table), axis, node.input(TableScales),
                           optional_input(node, TableZeroPoints));
}

// Unlike Gather, it gives zeros for an index that is out of range.
Vars gather_block_quantized(NodeContext& node) {
  using enum ElemwiseMode;
  const Var table = dequantized_table(node);
  const int64_t axis = normalize_axis(node.integer("gather_axis", 0), table.rank());
  const Var indices = node.input(Indices);
  const auto extent = static_cast<double>(table.shape()[axis].value());
  const Var is_valid = opr::elemwise(
      And, {opr::elemwise(LessEqual, {-extent, indices}), opr::elemwise(Less, {indices, extent})});
  Dims per_index = indices.shape();
  per_index.insert(per_index.end(), table.rank() - axis - 1, 1);
  return {opr::where(opr::reshape(is_valid, per_index),
                     opr::gather(table, opr::where(is_valid, indices, 0.0), axis), 0.0)};
}

}  // namespace

Converters block_quantized_converters() {
  return {{"com.microsoft.GatherBlockQuantized", gather_block_quantized},
          {"com.microsoft.MatMulBnb4", matmul_bnb4},
          {"com.microsoft.MatMulNBits", matmul_n_bits}};
}

}  // namespace graven::importer::microsoft
