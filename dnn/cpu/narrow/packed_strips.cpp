#include "dnn/cpu/narrow/packed_strips.h"

#include <array>
#include <cstring>
#include <numeric>

#include "dnn/block_quantized_geometry.h"
#include "dnn/cpu/simd/transpose.h"
#include "dnn/geometry.h"
#include "dnn/operators.h"

namespace graven::dnn::cpu {
namespace {

// Moves the codes of four stored bytes to their places in a word.
template <int kBits>
uint32_t word_of(const uint8_t* bytes) {
  constexpr int kPerByte = 8 / kBits;
  static constexpr auto kSpread = [] {
    std::array<uint32_t, 256> spread{};
    for (uint32_t byte = 0; byte < spread.size(); ++byte) {
      for (int code = 0; code < kPerByte; ++code)
        spread[byte] |= (byte >> code * kBits & ((1U << kBits) - 1)) << simd::place_in_word(code, kBits);
    }
    return spread;
  }();
  const auto part = [&](int byte) {
    return kSpread[bytes[byte]] << simd::place_in_word(byte * kPerByte, kBits);
  };
  return part(0) | part(1) | part(2) | part(3);
}

template <int kBits>
void pack_column(const uint8_t* codes, int64_t words, uint32_t* column, int64_t stride) {
  for (int64_t word = 0; word < words; ++word) column[word * stride] = word_of<kBits>(codes + 4 * word);
}

// From a row of `length` elements for each column.
template <class T>
void transpose_into(void* strip, int64_t width, const void* source, Range columns, int64_t length) {
  simd::transpose_function<T>()(static_cast<const T*>(source) + columns.begin * length, length,
                                static_cast<T*>(strip), width, columns.size(), length);
}

}  // namespace

simd::WeightFormat weight_format(const Problem& problem) {
  using enum simd::WeightFormat;
  if (problem.is<op::NarrowMatMul>()) return problem.inputs[1].dtype == DType::Float16 ? Float16 : BFloat16;
  const int bits = block_geometry(problem).bits;
  return bits == 2 ? Codes2 : bits == 4 ? Codes4 : Codes8;
}

PackedStrips::PackedStrips(const Problem& problem, int64_t strip_width, WorkspaceLayout& workspace)
    : columns_(problem.is<op::NarrowMatMul>() ? problem.outputs[0].shape.back()
                                              : block_geometry(problem).rows),
      width_(strip_width) {
  problem.is<op::NarrowMatMul>() ? lay_out_floats(problem, workspace) : lay_out_codes(problem, workspace);
}

void PackedStrips::lay_out_codes(const Problem& problem, WorkspaceLayout& workspace) {
  const BlockGeometry w = block_geometry(problem);
  const int64_t group_size = std::gcd(w.block_size, simd::kMostGroupSize);
  const int64_t words = w.row_bytes() / int64_t{sizeof(uint32_t)};
  layout_ = {
      .strip_bytes = w.row_bytes() * width_,
      .depth = round_up(w.columns, group_size),
      .has_float16_scales = problem.inputs[kScalesInput].dtype == DType::Float16,
      .has_byte_zero_points = w.has_zero_points && problem.inputs[kZeroPointsInput].dtype == DType::UInt8,
      .blocks = w.blocks,
      .groups_per_block = w.block_size / group_size,
      .group_size = group_size};
  const auto pack = [w, words, width = width_](const void* codes, Range columns, void* strip) {
    for (int64_t lane = 0; lane < columns.size(); ++lane) {
      (w.bits == 2 ? pack_column<2>
       : w.bits == 4
           ? pack_column<4>
           : pack_column<8>)(static_cast<const uint8_t*>(codes) + (columns.begin + lane) * w.row_bytes(),
                             words, static_cast<uint32_t*>(strip) + lane, width);
    }
  };
  weights_ = in_strips(problem, kCodesInput, fmt::format("{}-bit codes", w.bits), layout_.strip_bytes, pack,
                       workspace);
  scales_ = per_block(problem, kScalesInput, workspace);
  if (w.has_zero_points) zero_points_ = per_block(problem, kZeroPointsInput, workspace);
}

void PackedStrips::lay_out_floats(const Problem& problem, WorkspaceLayout& workspace) {
  const MatMulGeometry g = matmul_geometry(problem);
  layout_ = {.strip_bytes = g.k * width_ * int64_t{sizeof(uint16_t)}, .depth = g.k};
  const bool is_transposed = g.b.column != 1;
  const auto pack = [is_transposed, depth = g.k, stride = g.b.row, width = width_](
                        const void* b, Range columns, void* strip) {
    if (is_transposed) return transpose_into<uint16_t>(strip, width, b, columns, depth);
    for (int64_t k = 0; k < depth; ++k) {
      std::copy_n(static_cast<const uint16_t*>(b) + k * stride + columns.begin, columns.size(),
                  static_cast<uint16_t*>(strip) + k * width);
    }
  };
  weights_ = in_strips(problem, 1, is_transposed ? "rows" : "columns", layout_.strip_bytes, pack, workspace);
}

PackedOperand PackedStrips::per_block(const Problem& problem, size_t input,
                                      WorkspaceLayout& workspace) const {
  const int64_t bytes = size_of(problem.inputs[input].dtype);
  const auto transpose = bytes == 1   ? transpose_into<uint8_t>
                         : bytes == 2 ? transpose_into<uint16_t>
                                      : transpose_into<float>;
  const auto pack = [transpose, width = width_, blocks = layout_.blocks](const void* values, Range columns,
                                                                         void* strip) {
    transpose(strip, width, values, columns, blocks);
  };
  return in_strips(problem, input, "rows", layout_.blocks * width_ * bytes, pack, workspace);
}

PackedOperand PackedStrips::in_strips(const Problem& problem, size_t input, std::string_view form,
                                      int64_t strip_bytes, PackStrip pack_strip,
                                      WorkspaceLayout& workspace) const {
  const auto pack = [this, strip_bytes, pack_strip = std::move(pack_strip)](const void* source, int64_t index,
                                                                            std::byte* packed) {
    const Range columns = columns_of({index, index + 1});
    std::byte* const strip = packed + index * strip_bytes;
    if (columns.size() < width_) std::memset(strip, 0, strip_bytes);
    pack_strip(source, columns, strip);
  };
  return {problem, input,    fmt::format("strips of {} {}", width_, form), count() * strip_bytes, count(),
          pack,    workspace};
}

void PackedStrips::prepare(Weights& weights, Stream& stream) {
  weights_.prepare(weights, stream);
  if (scales_) scales_->prepare(weights, stream);
  if (zero_points_) zero_points_->prepare(weights, stream);
}

simd::Strips PackedStrips::get(const Call& call) const {
  simd::Strips strips = layout_;
  strips.weights = weights_.get<void>(call);
  if (scales_) strips.scales = scales_->get<void>(call);
  if (zero_points_) strips.zero_points = zero_points_->get<void>(call);
  return strips;
}

}  // namespace graven::dnn::cpu
