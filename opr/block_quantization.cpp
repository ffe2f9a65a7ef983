#include "opr/block_quantization.h"

#include "opr/checks.h"
#include "opr/layout.h"

namespace graven::opr {
namespace {

// Gives its number of rows.
Dim check_matrix(const schema::BlockQuantizedParam& format, const Operands& in, bool has_zero_points,
                 Dim columns, DType result) {
  check_block_format(format);
  require(in[1].dtype == DType::UInt8, "the codes are {}, but must be uint8", in[1].dtype);
  require_rank(in[1], 3, 3, "the tensor of codes");
  const Dim rows = in[1].shape[0];
  const Dim blocks = ceil_div(columns, Dim(format.block_size));
  require_shape(in[1], {rows, blocks, format.block_size * format.bits / 8}, "the tensor of codes");
  require_float(in[2], "the tensor of scales");
  require_shape(in[2], {rows, blocks}, "the tensor of scales");
  if (has_zero_points) {
    require(in[3].dtype == DType::UInt8 || in[3].dtype == result,
            "the zero points are {}, but must be uint8 or {}", in[3].dtype, result);
    require_shape(in[3], {rows, blocks}, "the tensor of zero points");
  }
  return rows;
}

// Gives the number of its columns.
Dim check_product(const schema::BlockQuantizedParam& format, const Operands& in, bool has_zero_points) {
  require_float(in[0], "x");
  require(in[2].dtype == in[0].dtype || in[2].dtype == DType::Float16, "x is {}, but the scales are {}",
          in[0].dtype, in[2].dtype);
  return check_matrix(format, in, has_zero_points, in[0].shape.back(), in[0].dtype);
}

Vars inputs_of(Var first, const BlockQuantizedMatrix& w) {
  Vars inputs{first, w.codes, w.scales};
  if (w.zero_points) inputs.push_back(w.zero_points);
  return inputs;
}

}  // namespace

void check_block_format(const schema::BlockQuantizedParam& format) {
  require(format.bits == 2 || format.bits == 4 || format.bits == 8, "bits is {}, but must be 2, 4 or 8",
          format.bits);
  require(format.block_size > 0 && format.block_size <= INT32_MAX && format.block_size % kBlockSizeUnit == 0,
          "block_size is {}, but must be a positive multiple of {}", format.block_size, kBlockSizeUnit);
}

TensorTypes BlockQuantizedMatMul::infer(const Param& param, const Operands& in) {
  require_rank(in[0], 1, kMaxRank, "x");
  TensorType y = in[0];
  y.shape.back() = check_product(param, in, in.size() > 3);
  return {y};
}

double BlockQuantizedMatMul::multiply_adds(const Param&, const TensorDescs& in, const TensorDesc& out) {
  return static_cast<double>(out.count()) * static_cast<double>(in[0].shape.back());
}

TensorTypes BlockQuantizedGroupedMatMul::infer(const Param& param, const Operands& in) {
  const TensorType& groups = in[in.size() - 1];
  require(is_integer(groups.dtype), "the groups are {}, but must be integers", groups.dtype);
  require_rank(groups, 2, 2, "the groups");
  require_rank(in[0], 2, 2, "x");
  require(in.dims.size() == 1 && !provably_less(in.dims[0], 1), "it needs a positive number of groups");
  const Dim rows = check_product(param, in, in.size() > 4);
  const Dim columns = floor_div(rows, in.dims[0]);
  require(may_equal(columns * in.dims[0], rows), "{} rows do not make {} matrices", rows, in.dims[0]);
  return {{in[0].dtype, {unify(in[0].shape[0], groups.shape[0]), groups.shape[1], columns}}};
}

TensorTypes BlockQuantizedGather::infer(const Param& param, const Operands& in) {
  require(in[0].dtype == DType::Int32 || in[0].dtype == DType::Int64,
          "the indices are {}, but must be int32 or int64", in[0].dtype);
  require(in.dims.size() == 1, "it needs the number of columns");
  check_matrix(param, in, in.size() > 3, in.dims[0], in[2].dtype);
  Dims shape = in[0].shape;
  shape.push_back(in.dims[0]);
  return {{in[2].dtype, shape}};
}

bool is_block_quantized_product(const Node& node) {
  return node.is<BlockQuantizedMatMul>() || node.is<BlockQuantizedGroupedMatMul>();
}

Var block_quantized_matmul(Var x, const BlockQuantizedMatrix& w) {
  return apply<BlockQuantizedMatMul>(w.format, inputs_of(x, w));
}

Var block_quantized_matmul(Var x, const BlockQuantizedMatrix& w, Dim columns) {
  Dims shape = x.shape();
  shape.back() = columns;
  return block_quantized_matmul(reshape(x, shape), w);
}

Var block_quantized_grouped_matmul(Var x, const BlockQuantizedMatrix& w, Var groups, Dim group_count) {
  Vars inputs = inputs_of(x, w);
  inputs.push_back(groups);
  return apply<BlockQuantizedGroupedMatMul>(w.format, inputs, {group_count});
}

Var block_quantized_gather(const BlockQuantizedMatrix& w, Var indices, Dim columns) {
  return apply<BlockQuantizedGather>(w.format, inputs_of(indices, w), {columns});
}

}  // namespace graven::opr
