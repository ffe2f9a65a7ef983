#include "dnn/cpu/loops/primitives.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/parts.h"
#include "dnn/cpu/loops/box.h"
#include "dnn/cpu/simd/elemwise.h"
#include "dnn/math/elemwise.h"

namespace graven::dnn::cpu {
namespace {

using enum ElemwiseMode;

template <class T>
T on_element(ElemwiseMode mode, T a, T b, T c) {
  if constexpr (std::is_floating_point_v<T>) {
    return math::on_floats(mode, a, b, c);
  } else if constexpr (std::is_same_v<T, uint64_t>) {
    return math::on_uint64(mode, a, b, c);
  } else {
    return static_cast<T>(math::on_integers(mode, false, a, b, c));
  }
}

template <class T, ElemwiseMode kMode>
[[gnu::flatten]] void one_by_one(const void* a, const void* b, const void* c, void* out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<T*>(out)[i] = on_element(kMode, static_cast<const T*>(a)[i], static_cast<const T*>(b)[i],
                                         static_cast<const T*>(c)[i]);
  }
}

template <class T, ElemwiseMode... kModes>
simd::RowFunction find_among(ElemwiseMode mode) {
  simd::RowFunction found = nullptr;
  ((found = mode == kModes ? &one_by_one<T, kModes> : found), ...);
  return found;
}

// The modes that lack a vector form in some type, or on some processor.
simd::RowFunction scalar_function(ElemwiseMode mode, DType dtype) {
  return visit(dtype, [&]<class T>(T) -> simd::RowFunction {
    if constexpr (std::is_floating_point_v<T> && kHasDType<T> && simd::kNeedsFunctions) {
      return find_among<T, Modulo, Remainder, Power, Exp, Expm1, Log, Erf, Sin, Cos, Tan, Asin, Acos, Atan,
                        Sinh, Cosh, Tanh, Asinh, Acosh, Atanh, Sigmoid, Silu, Gelu, GeluTanh, Softplus>(mode);
    } else if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool> && kHasDType<T>) {
      return find_among<T, Modulo, Remainder, Power, Divide, LeakyRelu>(mode);
    } else {
      return nullptr;
    }
  });
}

Primitive of_any_length(simd::RowFunction function, DType dtype) {
  return {function, 1, {0, 0, 0, static_cast<uint8_t>(size_of(dtype))}};
}

// The type through which a cast goes if it has no function of its own. Nothing is rounded twice.
DType between(DType from, DType to) {
  if (is_narrow_float(from)) return DType::Float32;
  if (size_of(from) >= 4 && is_narrow_float(to)) return DType::Float64;
  return is_narrow_float(to) ? DType::Float32 : DType::Int32;
}

}  // namespace

void Primitive::operator()(const void* a, const void* b, const void* c, void* out, int64_t count) const {
  const int64_t rest = count & (block - 1);
  const int64_t whole = count - rest;
  if (rest == 0) return function(a, b, c, out, count);

  // The last block comes first, since `out` may be an operand. If need be, it is filled up with zeros.
  const void* last[] = {a, b, c};
  alignas(64) std::byte copies[4][kLongestBlock * sizeof(int64_t)];
  for (int i = 0; i < 3 && sizes[i] != 0; ++i) {
    if (whole > 0) {
      last[i] = static_cast<const std::byte*>(last[i]) + (count - block) * sizes[i];
    } else {
      std::memset(copies[i], 0, size_t{block} * sizes[i]);
      last[i] = std::memcpy(copies[i], last[i], count * sizes[i]);
    }
  }
  function(last[0], last[1], last[2], copies[3], block);
  if (whole > 0) function(a, b, c, out, whole);
  const int64_t copied = std::min<int64_t>(count, block);
  std::memcpy(static_cast<std::byte*>(out) + (count - copied) * sizes[3], copies[3], copied * sizes[3]);
}

void Primitive::on_rows(std::span<const Operand> operands, std::byte* out, int64_t rows,
                        int64_t length) const {
  constexpr int64_t kStripsPerRow = 4;
  const int64_t widest = std::ranges::max(operands, {}, &Operand::size).size;
  const auto share = static_cast<int64_t>(std::bit_floor<uint64_t>(length * widest / kStripsPerRow));
  const int64_t strip = std::clamp(share, kLeastStripBytes, kMostStripBytes) / widest;
  alignas(64) std::byte strips[3][kMostStripBytes];
  for (int64_t row = 0; row < rows; ++row) {
    const std::byte* starts[3] = {operands[0].data, operands[0].data, operands[0].data};
    int64_t steps[3] = {};
    for (size_t i = 0; i < operands.size(); ++i) {
      const auto [data, size, holds] = operands[i];
      steps[i] = holds == Operand::Holds::AllElements ? size : 0;
      starts[i] = data + row * length * steps[i];
      if (holds != Operand::Holds::OnePerRow) continue;
      fill(data + row * size, size, strips[i], std::min(strip, length));
      starts[i] = strips[i];
    }
    // Some functions load what they do not take.
    for (size_t i = operands.size(); i < 3; ++i) starts[i] = starts[0], steps[i] = steps[0];
    for (int64_t at = 0, count = 0; at < length; at += count) {
      // The last call does not get less than a block.
      const int64_t left = length - at;
      count = left <= strip ? left : left < strip + block && strip > block ? strip - block : strip;
      (*this)(starts[0] + at * steps[0], starts[1] + at * steps[1], starts[2] + at * steps[2],
              out + (row * length + at) * sizes.back(), count);
    }
  }
}

Primitive compute_primitive(ElemwiseMode mode, DType dtype) {
  if (dtype == DType::Float32) {
    if (const simd::RowFunction function = simd::row_function(mode)) return of_any_length(function, dtype);
  }
  if (const Primitive found = simd::arithmetic(mode, dtype); found.function != nullptr) return found;
  if constexpr (simd::kNeedsFunctions) {
    if (const Primitive found = simd::transcendental(mode, dtype); found.function != nullptr) return found;
  }
  const simd::RowFunction function = scalar_function(mode, dtype);
  require(function != nullptr, "there is no {} on {}", schema::EnumNameElemwiseMode(mode), dtype);
  return of_any_length(function, dtype);
}

std::vector<Primitive> cast_primitives(DType from, DType to) {
  if (from == to || (is_integer(from) && is_integer(to) && size_of(from) == size_of(to))) return {};
  if (const Primitive direct = simd::conversion(from, to); direct.function != nullptr) return {direct};
  std::vector<Primitive> all = cast_primitives(from, between(from, to));
  for (const Primitive& later : cast_primitives(between(from, to), to)) all.push_back(later);
  return all;
}

}  // namespace graven::dnn::cpu
