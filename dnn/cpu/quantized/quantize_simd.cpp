#include "dnn/cpu/quantized/quantize_simd.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/quantized/quantize_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/quantized/bytes-inl.h"
#include "dnn/cpu/simd/saturate-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

using schema::DType;

// Adding this rounds a small float to a whole number, which then stands in its lowest bits.
constexpr float kRounder = 0x1.8p23F;

// math::Grid, in every lane.
struct VectorGrid {
  HWY_INLINE explicit VectorGrid(const math::Grid& grid)
      : scale(splat(grid.scale)),
        inverse(splat(grid.inverse)),
        low(splat(grid.low)),
        high(splat(grid.high)),
        zero_point(integers(grid.zero_point)) {}

  // NaN becomes `low`.
  HWY_INLINE Vector raised(Vector steps) const {
    return kIsX86Vector ? hn::Max(steps, low) : hn::IfThenElse(steps > low, steps, low);
  }
  HWY_INLINE Vector nearest_plus_rounder(Vector steps) const {
    return hn::Min(raised(steps), high) + splat(kRounder);
  }
  // Right in its low byte.
  HWY_INLINE Integers quantized(Vector plus_rounder) const {
    return hn::BitCast(kIntegers, plus_rounder) + zero_point;
  }

  Vector scale, inverse, low, high;
  Integers zero_point;
};

// The bytes of a tensor as the floats that they stand for. In the lowest bits of the rounder, a byte adds its
// value.
class ByteValues {
 public:
  HWY_INLINE ByteValues(const math::Grid& grid, DType dtype)
      : bits_(hn::Xor(hn::BitCast(kIntegers, splat(kRounder)), integers(flip_for(dtype)))),
        zero_(splat(kRounder + static_cast<float>(unsigned_zero_point(grid)))),
        scale_(splat(grid.scale)) {}

  template <class Access>
  HWY_INLINE Vector load(Access access, const uint8_t* from) const {
    return (hn::BitCast(kFloats, hn::Xor(load_bytes(access, from), bits_)) - zero_) * scale_;
  }

 private:
  Integers bits_;
  Vector zero_, scale_;
};

// A vector of columns in a few rows. Each step is taken for all rows before the next, since one row's chain
// of dependent instructions is too long for the processor to see past.
template <int kRows, class Access>
struct Rows {
  // step(value, where its sum lay, its offset in y)
  template <class Step>
  HWY_INLINE void each(Step step) {
    GRAVEN_UNROLL
    for (int r = 0; r < kRows; ++r) step(values[r], sums + r * sum_stride, at + r * stride);
  }
  template <class Function>
  HWY_INLINE void map(Function function) {
    GRAVEN_UNROLL
    for (Vector& value : values) value = function(value);
  }

  HWY_INLINE void to_nearest_plus_rounder(const VectorGrid& grid) {
    map([&](Vector value) GRAVEN_INLINE_LAMBDA { return value * grid.inverse; });
    map([&](Vector steps) GRAVEN_INLINE_LAMBDA { return grid.nearest_plus_rounder(steps); });
  }

  Access access;
  int32_t* sums;
  int64_t sum_stride, at, stride;
  Vector values[kRows];
};

// Calls visit(rows, scale, float bias), the values being the bits of the whole int32 sums. Going down the
// columns keeps their constants in registers.
template <class Visit>
HWY_INLINE void for_each_sum(const math::Requantization& steps, const SumBlock block, Visit visit) {
  constexpr int kTogether = 4;
  for_each_vector(block.columns, [&]<class Access>(int64_t c, Access access) GRAVEN_INLINE_LAMBDA {
    Vector scale = splat(block.scale);
    Integers missing = integers(0);
    if (block.bias != nullptr) {
      scale = scale * access.load(block.weight_scales + c);
      missing = load_integers(access, block.bias + c);
    }
    if (block.weight_sums != nullptr)
      missing -= integers(unsigned_zero_point(steps.x)) * load_integers(access, block.weight_sums + c);
    const Vector float_bias = block.float_bias != nullptr ? access.load(block.float_bias + c) : splat(0);
    int64_t row = 0;
    const auto take = [&]<int kRows>() GRAVEN_INLINE_LAMBDA {
      for (; row + kRows <= block.rows; row += kRows) {
        Rows<kRows, Access> rows{access, block.sums + row * block.sum_stride + c, block.sum_stride,
                                 row * block.stride + c, block.stride};
        rows.each([&](Vector& value, const int32_t* sum, int64_t) GRAVEN_INLINE_LAMBDA {
          value = hn::BitCast(kFloats, hn::LoadU(kIntegers, sum) + missing);
        });
        visit(rows, scale, float_bias);
      }
    };
    if constexpr (std::is_same_v<Access, Whole>) take.template operator()<kTogether>();
    take.template operator()<1>();
  });
}

// Calls visit(rows), the values being the arguments of the activation.
template <class Visit>
HWY_INLINE void for_each_value(const math::Requantization steps, const SumBlock block, Visit visit) {
  const VectorGrid rounded(steps.rounded);
  const ByteValues zs(steps.z, steps.z_dtype);
  for_each_sum(steps, block, [&](auto& rows, Vector scale, Vector float_bias) GRAVEN_INLINE_LAMBDA {
    rows.map([&](Vector sum) GRAVEN_INLINE_LAMBDA {
      return hn::ConvertTo(kFloats, hn::BitCast(kIntegers, sum)) * scale;
    });
    if (steps.is_rounded) {
      rows.to_nearest_plus_rounder(rounded);
      rows.map([&](Vector value) GRAVEN_INLINE_LAMBDA { return (value - splat(kRounder)) * rounded.scale; });
    }
    if (block.float_bias != nullptr)
      rows.map([&](Vector value) GRAVEN_INLINE_LAMBDA { return value + float_bias; });
    if (block.z != nullptr && steps.z_dtype == DType::Float32) {
      rows.each([&](Vector& value, int32_t*, int64_t at) GRAVEN_INLINE_LAMBDA {
        value += rows.access.load(static_cast<const float*>(block.z) + at);
      });
    } else if (block.z != nullptr) {
      rows.each([&](Vector& value, int32_t*, int64_t at) GRAVEN_INLINE_LAMBDA {
        value += zs.load(rows.access, static_cast<const uint8_t*>(block.z) + at);
      });
    }
    visit(rows);
  });
}

template <class AnyRows>
HWY_INLINE void store_in_place(AnyRows& rows) {
  rows.each([&](Vector value, int32_t* sum, int64_t)
                GRAVEN_INLINE_LAMBDA { hn::StoreU(hn::BitCast(kIntegers, value), kIntegers, sum); });
}

template <int kRows, class Access>
HWY_INLINE void store_quantized(Rows<kRows, Access>& rows, const VectorGrid& grid, void* y) {
  rows.to_nearest_plus_rounder(grid);
  Integers quantized[kRows];
  GRAVEN_UNROLL
  for (int r = 0; r < kRows; ++r) quantized[r] = grid.quantized(rows.values[r]);
  store_rows_of_bytes(rows.access, quantized, static_cast<uint8_t*>(y) + rows.at, rows.stride);
}

// Where no value is NaN, as is usual, the clamp of the activation only narrows the range of quantised values.
HWY_INLINE VectorGrid narrowed(const math::Grid& grid, const Activation& activation) {
  VectorGrid to(grid);
  const Vector low = to.nearest_plus_rounder(splat(activation.low) * to.inverse);
  to.high = to.nearest_plus_rounder(splat(activation.high) * to.inverse) - splat(kRounder);
  to.low = low - splat(kRounder);
  return to;
}

void clamp_and_quantize(const math::Requantization& steps, const Activation& activation,
                        const SumBlock& block) {
  const VectorGrid to = narrowed(steps.y, activation);
  for_each_value(steps, block,
                 [&, y = block.y](auto& rows) GRAVEN_INLINE_LAMBDA { store_quantized(rows, to, y); });
}

void add_bytes(const math::Requantization& steps, const Activation& activation, const uint8_t* x,
               const uint8_t* z, int64_t count, uint8_t* y) {
  constexpr int kTogether = 4;
  const VectorGrid to = narrowed(steps.y, activation);
  const ByteValues xs(steps.x, steps.x_dtype), zs(steps.z, steps.z_dtype);
  const auto sum_at = [&](int64_t at, auto access) GRAVEN_INLINE_LAMBDA {
    return to.quantized(
        to.nearest_plus_rounder((xs.load(access, x + at) + zs.load(access, z + at)) * to.inverse));
  };
  int64_t i = 0;
  for (; i + kTogether * kLanes <= count; i += kTogether * kLanes) {
    Integers sums[kTogether];
    GRAVEN_UNROLL
    for (int v = 0; v < kTogether; ++v)
      sums[v] = hn::And(sum_at(i + v * kLanes, Whole{}), integers(UINT8_MAX));
    store_saturated(sums, y + i);
  }
  for (; i < count; i += kLanes) {
    const Partial access{static_cast<size_t>(std::min(kLanes, count - i))};
    store_bytes(access, sum_at(i, access), y + i);
  }
}

// The values wait where the sums lay while the activation goes over them.
void activate_in_place(const math::Requantization& steps, const Activation& activation,
                       const SumBlock& block) {
  const Vector low = splat(activation.low);
  const Vector high = splat(activation.high);
  for_each_value(steps, block, [&](auto& rows) GRAVEN_INLINE_LAMBDA {
    rows.map([&](Vector value) GRAVEN_INLINE_LAMBDA { return clamp(value, low, high); });
    store_in_place(rows);
  });
  auto* values = reinterpret_cast<float*>(block.sums);
  if (block.columns == block.sum_stride) return activation.finish(values, block.rows * block.columns);
  for (int64_t row = 0; row < block.rows; ++row)
    activation.finish(values + row * block.sum_stride, block.columns);
}

// By rows, since going down a column could evict each line of y before its next vector is written.
void copy_rows(const SumBlock block) {
  for (int64_t row = 0; row < block.rows; ++row) {
    const auto* from = reinterpret_cast<const float*>(block.sums + row * block.sum_stride);
    float* to = static_cast<float*>(block.y) + row * block.stride;
    for_each_vector(block.columns, [&](int64_t c, auto access) GRAVEN_INLINE_LAMBDA {
      access.store(Whole().load(from + c), to + c);
    });
  }
}

void requantize(const math::Requantization& steps, const Activation& activation, const SumBlock& block) {
  const bool gives_bytes = steps.y_dtype != DType::Float32 && steps.y_dtype != DType::Int32;
  if (gives_bytes && activation.function == nullptr &&
      (block.z == nullptr || steps.z_dtype != DType::Float32))
    return clamp_and_quantize(steps, activation, block);

  if (steps.y_dtype == DType::Int32) {
    for_each_sum(steps, block, [](auto& rows, Vector, Vector) GRAVEN_INLINE_LAMBDA { store_in_place(rows); });
  } else {
    activate_in_place(steps, activation, block);
  }
  if (!gives_bytes) return copy_rows(block);
  SumBlock results = block;
  results.weight_sums = results.bias = nullptr;
  const VectorGrid to(steps.y);
  for_each_sum(steps, results, [&, y = block.y](auto& rows, Vector, Vector) GRAVEN_INLINE_LAMBDA {
    store_quantized(rows, to, y);
  });
}

void copy_flipped(const uint8_t* from, int64_t count, uint8_t flip, uint8_t* to) {
  constexpr auto kAll = kTag<uint8_t>;
  int64_t i = 0;
  for (; i + kLanesOf<uint8_t> <= count; i += kLanesOf<uint8_t>)
    hn::StoreU(hn::Xor(hn::LoadU(kAll, from + i), hn::Set(kAll, flip)), kAll, to + i);
  for (; i < count; ++i) to[i] = from[i] ^ flip;
}

void sum_of_pixels(const BytePixels& arguments, int32_t start, int32_t* sums) {
  const BytePixels x = arguments;
  for_each_vector(x.channels, [&](int64_t c, auto access) GRAVEN_INLINE_LAMBDA {
    Integers sum = integers(start);
    for (int64_t i = 0; i < x.count; ++i)
      sum += hn::Xor(load_bytes(access, x.pixels[i] + c), integers(x.flip));
    hn::StoreU(sum, kIntegers, sums + c);
  });
}

// One shuffle serves 16 entries, by the low bits of x. Each higher bit chooses between two halves.
template <int kEntries, class D>
HWY_INLINE hn::Vec<D> entries_at(D d, const uint8_t* table, hn::Vec<D> x) {
  if constexpr (kEntries == 16) {
    return hn::TableLookupBytes(hn::LoadDup128(d, table), hn::And(x, hn::Set(d, 15)));
  } else {
    constexpr int kHalf = kEntries / 2;
    return hn::IfThenElse(hn::TestBit(x, hn::Set(d, kHalf)), entries_at<kHalf>(d, table + kHalf, x),
                          entries_at<kHalf>(d, table, x));
  }
}

void look_up(const uint8_t* table, const uint8_t* x, int64_t count, uint8_t* y) {
  int64_t i = 0;
  // Narrower vectors are no faster than single bytes.
  if constexpr (kLanesOf<uint8_t> >= 32) {
    constexpr auto kAll = kTag<uint8_t>;
    alignas(16) uint8_t entries[kByteValues];
    std::copy_n(table, kByteValues, entries);
    for (; i + kLanesOf<uint8_t> <= count; i += kLanesOf<uint8_t>)
      hn::StoreU(entries_at<kByteValues>(kAll, entries, hn::LoadU(kAll, x + i)), kAll, y + i);
  }
  for (; i < count; ++i) y[i] = table[x[i]];
}

}  // namespace

const QuantizeKernels* find_quantize_kernels() {
  static const QuantizeKernels kernels{add_bytes, requantize, copy_flipped, sum_of_pixels, look_up};
  return &kernels;
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_quantize_kernels);

const QuantizeKernels& quantize_kernels() {
  return *HWY_DYNAMIC_DISPATCH(find_quantize_kernels)();
}

}  // namespace graven::dnn::cpu::simd
#endif
