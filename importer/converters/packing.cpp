// Small codes that share bytes or words.
#include <bit>

#include "importer/converter.h"
#include "importer/gguf_blocks.h"
#include "opr/checks.h"
#include "opr/elemwise.h"
#include "opr/layout.h"
#include "opr/movement.h"
#include "opr/reduce.h"

namespace graven::importer {
namespace {

using enum ElemwiseMode;

// Numbers that are written as `count` digits, the least significant first.
struct Digits {
  int64_t radix, count;

  Var place_values(Graph& graph) const {
    return opr::elemwise(Power, {static_cast<double>(radix), opr::iota(graph, count)});
  }

  // These work along the last axis of int64 values. The last number is filled up with zeros.
  Var join(Var digits) const {
    Dims shape = digits.shape();
    Dims missing(shape.size(), 0);
    shape.back() = ceil_div(shape.back(), Dim(count));
    missing.back() = shape.back() * count - digits.shape().back();
    const Var padded = opr::pad(digits, Dims(shape.size(), 0), missing);
    shape.emplace_back(count);
    return opr::sum(opr::reshape(padded, shape) * place_values(digits.graph()), {-1});
  }

  Var split(Var numbers, Dim kept) const {
    const Var shifted = opr::unsqueeze(numbers, {-1}) / place_values(numbers.graph());
    Dims shape = numbers.shape();
    shape.back() = shape.back() * count;
    return opr::slice_axis(
        opr::reshape(opr::elemwise(Remainder, {shifted, static_cast<double>(radix)}), shape), -1, 0, kept);
  }
};

// Codes are the digits of a group, whose bits follow those of the one before through the words.
struct Packing {
  Packing(NodeContext& node, DType word_dtype) : word{2, row_of(word_dtype).bits} {
    require(word_dtype == DType::UInt8 || word_dtype == DType::UInt32, "words are uint8 or uint32, not {}",
            word_dtype);
    if (const std::optional<int64_t> bits = node.attribute<int64_t>("bits")) {
      require(*bits >= 1 && *bits <= 8, "bits is {}, but must be 1 to 8", *bits);
      codes = {int64_t{1} << *bits, 1};
    } else {
      codes = {node.required<int64_t>("radix"), node.required<int64_t>("group_size")};
    }
    require(codes.radix >= 2 && codes.radix <= 256 && codes.count >= 1,
            "radix must be 2 to 256, and group_size positive");
    int64_t values = 1;
    for (int64_t digit = 0; digit < codes.count; ++digit, values *= codes.radix)
      require(values <= INT64_MAX / codes.radix, "a group of {} codes of radix {} exceeds int64", codes.count,
              codes.radix);
    group = {2, static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(values - 1)))};
  }

  Digits codes{}, group{}, word;
};

// Its own inverse.
Var swap_with_last(Var x, int64_t axis) {
  Axes order = all_axes(x.rank());
  const int64_t index = normalize_axis(axis, x.rank());
  std::swap(order[index], order.back());
  return opr::transpose(x, order);
}

Vars pack(NodeContext& node) {
  const DType dtype = node.dtype("output_type", DType::UInt8);
  const Packing packing(node, dtype);
  const int64_t axis = node.integer("axis", -1);
  const Var groups = packing.codes.join(opr::cast(swap_with_last(node.input(0), axis), DType::Int64));
  const Var bits = packing.group.split(groups, groups.shape().back() * packing.group.count);
  return {swap_with_last(opr::cast(packing.word.join(bits), dtype), axis)};
}

Vars unpack(NodeContext& node) {
  const Packing packing(node, node.input(0).dtype());
  const int64_t axis = node.integer("axis", -1);
  const Dim count = node.extents(opr::reshape(node.input(1), {}))[0];
  const Var words = opr::cast(swap_with_last(node.input(0), axis), DType::Int64);
  const Var bits = packing.word.split(words, ceil_div(count, Dim(packing.codes.count)) * packing.group.count);
  return {
      swap_with_last(opr::cast(packing.codes.split(packing.group.join(bits), count), DType::UInt8), axis)};
}

Vars dequantize_packed(NodeContext& node) {
  const Tensor values =
      decode_gguf(node.required<std::string>("format"), node.constant(0), node.required<Shape>("shape"));
  return {opr::cast(opr::constant(node.graph(), values), node.dtype("output_dtype", DType::Float32))};
}

}  // namespace

Converters packing_converters() {
  return {{"DequantizePacked", dequantize_packed}, {"Pack", pack}, {"Unpack", unpack}};
}

}  // namespace graven::importer
