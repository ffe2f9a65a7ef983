#include "dnn/cpu/loops/formulas.h"

#include <algorithm>

#include "base/parts.h"
#include "dnn/cpu/simd/elemwise.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/loops/formulas_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/saturate-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

using enum ElemwiseMode;

// So many vectors share the branches on which operands are uniform.
constexpr int kTogether = kLanes > 1 ? 4 : 1;

template <class T, int kVectors>
struct Vectors {
  VectorOf<T> at[kVectors];
};

// Some vectors of a row. `Lane` is the type that they are computed in.
template <int kVectors, class Access>
struct Stretch {
  template <class Lane, class Stored = Lane>
  HWY_INLINE Vectors<Lane, kVectors> load(const FormulaRows::Operand& operand) const {
    const auto* from = reinterpret_cast<const Stored*>(operand.data);
    Vectors<Lane, kVectors> x;
    if (operand.is_uniform) {
      GRAVEN_UNROLL
      for (VectorOf<Lane>& each : x.at) each = hn::Set(kTag<Lane>, *from);
      return x;
    }
    GRAVEN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Stored* elements = from + first + v * kLanesOf<Lane>;
      if constexpr (std::is_same_v<Lane, Stored>) {
        x.at[v] = access.load(elements);
      } else {
        Stored copy[kLanes] = {};
        if constexpr (std::is_same_v<Access, Partial>)
          elements = std::copy_n(elements, access.lanes, copy) - access.lanes;
        x.at[v] = hn::PromoteTo(kTag<Lane>, hn::LoadU(hn::Rebind<Stored, Floats>(), elements));
      }
    }
    return x;
  }

  // compute(v) gives each vector.
  template <class Stored, class Compute>
  HWY_INLINE void store(std::byte* row, Compute compute) const {
    decltype(compute(0)) y[kVectors];
    GRAVEN_UNROLL
    for (int v = 0; v < kVectors; ++v) y[v] = compute(v);
    Stored* const to = reinterpret_cast<Stored*>(row) + first;
    if constexpr (sizeof(Stored) > 1) {
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v) access.store(y[v], to + v * kLanesOf<Stored>);
    } else if constexpr (std::is_same_v<Access, Whole>) {
      store_saturated(y, to);
    } else {
      Stored copy[kLanes];
      store_saturated(y, copy);
      std::copy_n(copy, access.lanes, to);
    }
  }

  int64_t first;
  Access access;
};

// Calls visit(rows, stretch) all over the rows, whose pointers are those of the present one. If `out` can be
// no operand, the last vector of a row is moved back into it.
template <int64_t kWidth, bool kMayOverlap, class Visit>
HWY_INLINE void for_each_stretch(FormulaRows rows, Visit visit) {
  for (; rows.rows > 0; --rows.rows) {
    int64_t i = 0;
    for (; i + kTogether * kWidth <= rows.length; i += kTogether * kWidth)
      visit(rows, Stretch<kTogether, Whole>{i});
    if constexpr (kWidth > 1) {
      for (; i < rows.length && (kMayOverlap ? kWidth : i + kWidth) <= rows.length; i += kWidth)
        visit(rows, Stretch<1, Whole>{std::min(i, rows.length - kWidth)});
      if (i < rows.length) visit(rows, Stretch<1, Partial>{i, {static_cast<size_t>(rows.length - i)}});
    }
    GRAVEN_UNROLL
    for (FormulaRows::Operand& operand : rows.operands) operand.data += operand.stride;
    rows.out += rows.out_stride;
  }
}

template <ElemwiseMode kMode, class V>
HWY_INLINE V arithmetic(V a, V b) {
  return kMode == Add ? a + b : kMode == Subtract ? a - b : kMode == Multiply ? a * b : a / b;
}

// The modes are those of a Formula.
template <class T, ElemwiseMode kMode, ElemwiseMode... kInner>
void compute(const FormulaRows& all) {
  static constexpr std::array<ElemwiseMode, 2> kModes{kInner...};
  constexpr size_t kOperands = signature(kMode).arity + sizeof...(kInner);
  for_each_stretch<kLanesOf<T>, false>(all, [](const FormulaRows& rows, auto stretch) GRAVEN_INLINE_LAMBDA {
    const auto load = [&](size_t operand)
                          GRAVEN_INLINE_LAMBDA { return stretch.template load<T>(rows.operands[operand]); };
    const auto a = load(0), b = load(1);
    const auto c = kOperands > 2 ? load(2) : a, d = kOperands > 3 ? load(3) : a;
    stretch.template store<T>(rows.out, [&](int v) GRAVEN_INLINE_LAMBDA {
      if constexpr (kMode == Where) {
        static_assert(kModes[0] == Less);
        return hn::IfThenElse(a.at[v] < b.at[v], c.at[v], d.at[v]);
      } else if constexpr (kOperands == 2) {
        return arithmetic<kMode>(a.at[v], b.at[v]);
      } else {
        return arithmetic<kMode>(arithmetic<kModes[0]>(a.at[v], b.at[v]),
                                 kOperands == 3 ? c.at[v] : arithmetic<kModes[1]>(c.at[v], d.at[v]));
      }
    });
  });
}

// These two give what math::Grid does. NaN becomes the lowest value.
template <class T>
void quantize(const FormulaRows& all) {
  for_each_stretch<kLanes, true>(all, [](const FormulaRows& rows, auto stretch) GRAVEN_INLINE_LAMBDA {
    const auto x = stretch.template load<float>(rows.operands[0]);
    const auto scale = stretch.template load<float>(rows.operands[1]);
    const auto zero_point = stretch.template load<int32_t>(rows.operands[2]);
    stretch.template store<T>(rows.out, [&](int v) GRAVEN_INLINE_LAMBDA {
      const Vector steps = x.at[v] / scale.at[v], high = splat(2 * UINT8_MAX), low = splat(-2 * UINT8_MAX);
      const Vector bounded =
          hn::Min(kIsX86Vector ? hn::Max(steps, low) : hn::IfThenElse(steps > low, steps, low), high);
      // Adding this rounds a small float to a whole number, which then stands in its lowest bits.
      const Vector rounder = splat(0x1.8p23F);
      return hn::BitCast(kTag<int32_t>, bounded + rounder) +
             (zero_point.at[v] - hn::BitCast(kTag<int32_t>, rounder));
    });
  });
}

template <class T>
void dequantize(const FormulaRows& all) {
  // The result may lie where a scale for each element does.
  for_each_stretch<kLanes, false>(all, [](const FormulaRows& rows, auto stretch) GRAVEN_INLINE_LAMBDA {
    const auto x = stretch.template load<int32_t, T>(rows.operands[0]);
    const auto scale = stretch.template load<float>(rows.operands[1]);
    const auto zero_point = stretch.template load<int32_t>(rows.operands[2]);
    stretch.template store<float>(rows.out, [&](int v) GRAVEN_INLINE_LAMBDA {
      return hn::ConvertTo(kFloats, x.at[v] - zero_point.at[v]) * scale.at[v];
    });
  });
}

struct Row {
  Formula formula;
  DType dtype;
  FormulaFunction function;
};

template <class T, ElemwiseMode... kModes>
constexpr Row row_for() {
  if constexpr (kHasDType<T> && kLoopsCalculate) return {{kModes...}, dtype_of<T>(), compute<T, kModes...>};
  return {};
}

constexpr Row kRows[] = {
    row_for<float, Add>(),
    row_for<float, Subtract>(),
    row_for<float, Multiply>(),
    row_for<float, Divide>(),
    row_for<float, Add, Multiply>(),
    row_for<float, Multiply, Subtract>(),
    row_for<float, Add, Multiply, Multiply>(),
    row_for<float, Subtract, Multiply, Multiply>(),
    row_for<float, Where, Less>(),
    row_for<double, Multiply>(),
    row_for<double, Add, Multiply>(),
};

}  // namespace

FormulaFunction find_formula(const Formula& formula, DType dtype) {
  for (const Row& row : kRows) {
    if (row.dtype == dtype && row.formula == formula) return row.function;
  }
  return nullptr;
}

FormulaFunction find_quantization(DType from, DType to) {
  if (!kHasDType<int8_t> && !kHasDType<uint8_t>) return nullptr;
  if (from == DType::Float32) return to == DType::Int8 ? quantize<int8_t> : quantize<uint8_t>;
  return from == DType::Int8 ? dequantize<int8_t> : dequantize<uint8_t>;
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_formula);
HWY_EXPORT(find_quantization);

FormulaFunction formula_function(const Formula& formula, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_formula)(formula, dtype);
}

FormulaFunction quantization(DType from, DType to) {
  return HWY_DYNAMIC_DISPATCH(find_quantization)(from, to);
}

}  // namespace graven::dnn::cpu::simd
#endif
