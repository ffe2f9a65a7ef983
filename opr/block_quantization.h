#pragma once

#include "graph/graph.h"
#include "schema/block_quantization.h"

// Operators on a matrix w whose rows are cut into blocks of unsigned codes, each of which stands for
// (code - zero point) * scale. It is given as (codes, scales, [zero points]):
//
//   codes        uint8 (rows, blocks, bytes of a block). The first code of a byte lies in its lowest bits.
//   scales       (rows, blocks), of the dtype of the result. A MatMul also takes float16.
//   zero points  (rows, blocks), uint8 or like the result. Without them, 2^(bits - 1).
//
// The last block of a row may reach beyond the columns of w.
namespace graven::opr {

// x w^T, from (x, codes, scales, [zero points]), where each row of w is blocks of 2-, 4- or 8-bit codes.
struct BlockQuantizedMatMul {
  using Param = schema::BlockQuantizedParam;
  static constexpr std::string_view name = "BlockQuantizedMatMul";
  static constexpr InputCounts input_counts{3, 4};
  static TensorTypes infer(const Param& param, const Operands& in);
  static double multiply_adds(const Param& param, const TensorDescs& in, const TensorDesc& out);
};

// GroupedMatMul with transposed matrices, from (x, codes, scales, [zero points], groups). The w that
// BlockQuantizedMatMul takes holds them one below the other. Its one dim is their number.
struct BlockQuantizedGroupedMatMul {
  using Param = schema::BlockQuantizedParam;
  static constexpr std::string_view name = "BlockQuantizedGroupedMatMul";
  static constexpr InputCounts input_counts{4, 5};
  static TensorTypes infer(const Param& param, const Operands& in);
  static constexpr auto multiply_adds = BlockQuantizedMatMul::multiply_adds;
};

// Rows of the w that BlockQuantizedMatMul takes, from (indices, codes, scales, [zero points]), as Gather
// picks them. Its one dim is the number of columns.
struct BlockQuantizedGather {
  using Param = schema::BlockQuantizedParam;
  static constexpr std::string_view name = "BlockQuantizedGather";
  static constexpr InputCounts input_counts{3, 4};
  static TensorTypes infer(const Param& param, const Operands& in);
};

using BlockQuantizationOperators =
    TypeList<BlockQuantizedMatMul, BlockQuantizedGroupedMatMul, BlockQuantizedGather>;

// Either kind of MatMul.
bool is_block_quantized_product(const Node& node);

inline constexpr int64_t kBlockSizeUnit = 16;
void check_block_format(const schema::BlockQuantizedParam& format);

struct BlockQuantizedMatrix {
  schema::BlockQuantizedParam format;
  Var codes, scales, zero_points;  // The last may be empty.
};

Var block_quantized_matmul(Var x, const BlockQuantizedMatrix& w);
// Also holds x to the columns of w. The operator alone takes any depth that ends in the last block.
Var block_quantized_matmul(Var x, const BlockQuantizedMatrix& w, Dim columns);
Var block_quantized_grouped_matmul(Var x, const BlockQuantizedMatrix& w, Var groups, Dim group_count);
Var block_quantized_gather(const BlockQuantizedMatrix& w, Var indices, Dim columns);

}  // namespace graven::opr
