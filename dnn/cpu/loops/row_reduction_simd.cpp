#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/parts.h"
#include "dnn/cpu/simd/elemwise.h"

#include "dnn/cpu/loops/primitives.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/loops/row_reduction_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

using enum ElemwiseMode;

template <ElemwiseMode kMode, class V>
HWY_INLINE V combined(V a, V b) {
  if constexpr (kMode == Multiply) return a * b;
  return kMode == Add ? a + b : kMode == Max ? hn::Max(a, b) : hn::Min(a, b);
}

template <class T>
HWY_NOINLINE bool has_nan(const T* x, int64_t length) {
  return std::any_of(x, x + length, [](T value) { return std::isnan(value); });
}

// A whole vector that ends with the row must be readable.
template <class T, ElemwiseMode kMode, Term kTerm>
HWY_INLINE T reduce_row(const T* x, int64_t length, T factor) {
  constexpr hn::ScalableTag<T> d;
  constexpr int64_t kStep = kLanesOf<T>;
  const auto term = [&](int64_t at) GRAVEN_INLINE_LAMBDA {
    const auto value = hn::LoadU(d, x + at);
    if constexpr (kTerm == Term::Magnitude) return hn::Abs(value);
    if constexpr (kTerm == Term::Square) return (value * hn::Set(d, factor)) * (value * hn::Set(d, factor));
    return value;
  };

  // The last vector overlaps the others, and a sum or a product must not count those lanes twice.
  const int64_t end = (length - 1) / kStep * kStep;
  auto total = term(length - kStep);
  if (kMode == Add || kMode == Multiply)
    total = hn::IfThenElse(hn::FirstN(d, end + kStep - length), hn::Set(d, kMode == Add ? 0 : 1), total);
  // The instructions for the largest and the least may drop a NaN, which a sum keeps.
  constexpr bool kSeeksNan = (kMode == Max || kMode == Min) && std::is_floating_point_v<T>;
  auto sum = total;
  int64_t done = 0;
  for (; done + 4 * kStep <= end; done += 4 * kStep) {
    const auto a = term(done), b = term(done + kStep), c = term(done + 2 * kStep), e = term(done + 3 * kStep);
    total = combined<kMode>(total, combined<kMode>(combined<kMode>(a, b), combined<kMode>(c, e)));
    if (kSeeksNan) sum += (a + b) + (c + e);
  }
  for (; done < end; done += kStep) {
    total = combined<kMode>(total, term(done));
    if (kSeeksNan) sum += term(done);
  }

  if constexpr (kSeeksNan) {
    if (!hn::AllFalse(d, hn::IsNaN(sum)) && has_nan(x, length)) return std::numeric_limits<T>::quiet_NaN();
  }
  if constexpr (kMode == Multiply) {
    T lanes[kStep];
    hn::StoreU(total, d, lanes);
    return std::accumulate(lanes + 1, lanes + kStep, lanes[0], std::multiplies());
  }
  if (kMode == Add) return hn::GetLane(hn::SumOfLanes(d, total));
  return hn::GetLane(kMode == Max ? hn::MaxOfLanes(d, total) : hn::MinOfLanes(d, total));
}

template <class T, ElemwiseMode kMode, Term kTerm = Term::Plain>
void reduce_rows(const ReducedRows& all) {
  const auto [x, rows, length, stride, out, factors] = all;
  for (int64_t row = 0; row < rows; ++row) {
    const T* terms = static_cast<const T*>(x) + row * stride;
    T padded[kLanesOf<T>];
    if (HWY_UNLIKELY(length < kLanesOf<T>)) {
      std::fill_n(padded, kLanesOf<T>, terms[0]);
      terms = std::copy_backward(terms, terms + length, std::end(padded));
    }
    const T factor = kTerm == Term::Square && factors != nullptr ? static_cast<const T*>(factors)[row] : 1;
    static_cast<T*>(out)[row] = reduce_row<T, kMode, kTerm>(terms, length, factor);
  }
}

// Signed bytes are summed as unsigned ones that are 128 larger.
template <class T>
void sum_bytes(const ReducedRows& all) {
  const auto [x, rows, length, stride, out, factors] = all;
  constexpr uint8_t kShift = std::is_signed_v<T> ? 0x80 : 0;
  for (int64_t row = 0; row < rows; ++row) {
    const uint8_t* terms = static_cast<const uint8_t*>(x) + row * stride;
    uint64_t total = 0;
    int64_t done = 0;
#if HWY_TARGET != HWY_SCALAR
    constexpr hn::Full128<uint8_t> d;
    constexpr int64_t kStep = 16;
    if (length >= kStep) {
      const auto load = [&](int64_t at) GRAVEN_INLINE_LAMBDA {
        return hn::Xor(hn::LoadU(d, terms + at), hn::Set(d, kShift));
      };
      const int64_t end = (length - 1) / kStep * kStep;
      auto sums = hn::SumsOf8(hn::IfThenZeroElse(hn::FirstN(d, end + kStep - length), load(length - kStep)));
#pragma GCC unroll 2
      for (int64_t at = 0; at < end; at += kStep) sums += hn::SumsOf8(load(at));
      total = hn::GetLane(hn::SumOfLanes(hn::DFromV<decltype(sums)>(), sums));
      done = length;
    }
#endif
    for (; done < length; ++done) total += terms[done] ^ kShift;
    static_cast<uint32_t*>(out)[row] = static_cast<uint32_t>(total - kShift * length);
  }
}

template <class T>
void sum_byte_columns(const ReducedRows& all) {
  const int64_t columns = all.rows, length = all.length;
  const auto sum_by = [&](auto d) GRAVEN_INLINE_LAMBDA {
    constexpr int64_t kStep = hn::MaxLanes(decltype(d)());
    for (int64_t next = 0; next < columns; next += kStep) {
      const int64_t column = std::min(next, columns - kStep);
      const T* terms = static_cast<const T*>(all.x) + column;
      auto sum = hn::Zero(d);
#pragma GCC unroll 4
      for (int64_t i = 0; i < length; ++i)
        sum += hn::PromoteTo(d, hn::LoadU(hn::Rebind<T, decltype(d)>(), terms + i * columns));
      hn::StoreU(sum, d, static_cast<int32_t*>(all.out) + column);
    }
  };
  columns >= kLanes ? sum_by(kTag<int32_t>) : sum_by(hn::CappedTag<int32_t, 1>());
}

// Highway does not reduce the lanes of bytes.
template <class T, class Result, ElemwiseMode kMode>
void reduce_bytes(const ReducedRows& all) {
  const auto [x, rows, length, stride, out, factors] = all;
  constexpr int64_t kStep = 16;
  for (int64_t row = 0; row < rows; ++row) {
    const T* terms = static_cast<const T*>(x) + row * stride;
    T total = terms[0];
    for (int64_t i = 1; i < length && length < kStep; ++i)
      total = kMode == Max ? std::max(total, terms[i]) : std::min(total, terms[i]);
#if HWY_TARGET != HWY_SCALAR
    if (length >= kStep) {
      constexpr hn::Full128<T> d;
      auto lanes = hn::LoadU(d, terms + length - kStep);
      int64_t i = 0;
      for (; i + 2 * kStep < length; i += 2 * kStep)
        lanes =
            combined<kMode>(lanes, combined<kMode>(hn::LoadU(d, terms + i), hn::LoadU(d, terms + i + kStep)));
      if (i + kStep < length) lanes = combined<kMode>(lanes, hn::LoadU(d, terms + i));
      lanes = combined<kMode>(lanes, hn::ShiftRightBytes<8>(d, lanes));
      lanes = combined<kMode>(lanes, hn::ShiftRightBytes<4>(d, lanes));
      lanes = combined<kMode>(lanes, hn::ShiftRightBytes<2>(d, lanes));
      total = hn::GetLane(combined<kMode>(lanes, hn::ShiftRightBytes<1>(d, lanes)));
    }
#endif
    static_cast<Result*>(out)[row] = static_cast<Result>(total);
  }
}

template <class T, class Result = T>
RowReduction find_for_bytes(ElemwiseMode mode) {
  if (!kHasDType<Result>) return nullptr;
  return mode == Max ? reduce_bytes<T, Result, Max> : mode == Min ? reduce_bytes<T, Result, Min> : nullptr;
}

// Signed sums are taken as unsigned ones, which wrap.
template <class T, class Sum = T>
RowReduction find_for(ElemwiseMode mode) {
  if (!kHasDType<T>) return nullptr;
  switch (mode) {
    case Add: return reduce_rows<Sum, Add>;
    case Max: return reduce_rows<T, Max>;
    case Min: return reduce_rows<T, Min>;
    default:
      if constexpr (std::is_floating_point_v<T>) return mode == Multiply ? reduce_rows<T, Multiply> : nullptr;
      return nullptr;
  }
}

template <class T>
RowReduction find_norm(ElemwiseMode mode, Term term) {
  if (!kHasDType<T> || !kLoopsCalculate) return nullptr;
  if (term == Term::Square) return mode == Add ? reduce_rows<T, Add, Term::Square> : nullptr;
  if (mode == Add) return reduce_rows<T, Add, Term::Magnitude>;
  return mode == Max ? reduce_rows<T, Max, Term::Magnitude> : nullptr;
}

}  // namespace

RowReduction find_column_sums(DType dtype) {
  if (kLanes == 1 || !(kHasDType<int8_t> || kHasDType<uint8_t>)) return nullptr;
  return dtype == DType::Int8    ? sum_byte_columns<int8_t>
         : dtype == DType::UInt8 ? sum_byte_columns<uint8_t>
                                 : nullptr;
}

RowReduction find_row_reduction(ElemwiseMode mode, DType dtype, Term term) {
  if (kLanes == 1) return nullptr;
  if (term == Term::Widened) {
    if (mode != Add || !(kHasDType<int8_t> || kHasDType<uint8_t>)) return nullptr;
    return dtype == DType::Int8 ? sum_bytes<int8_t> : dtype == DType::UInt8 ? sum_bytes<uint8_t> : nullptr;
  }
  if (term != Term::Plain) {
    if (dtype == DType::Float32) return find_norm<float>(mode, term);
    return dtype == DType::Float64 ? find_norm<double>(mode, term) : nullptr;
  }
  switch (dtype) {
    case DType::Float32: return find_for<float>(mode);
    case DType::Float64: return find_for<double>(mode);
    case DType::Int32: return find_for<int32_t, uint32_t>(mode);
    case DType::Int64: return find_for<int64_t, uint64_t>(mode);
    case DType::UInt8: return find_for_bytes<uint8_t>(mode);
    case DType::Int8: return find_for_bytes<int8_t>(mode);
    case DType::Bool: return find_for_bytes<uint8_t, bool>(mode);
    default: return nullptr;
  }
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_column_sums);
HWY_EXPORT(find_row_reduction);

RowReduction column_sums(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_column_sums)(dtype);
}

RowReduction row_reduction(ElemwiseMode mode, DType dtype, Term term) {
  return HWY_DYNAMIC_DISPATCH(find_row_reduction)(mode, dtype, term);
}

}  // namespace graven::dnn::cpu::simd
#endif
