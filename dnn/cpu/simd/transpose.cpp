#include "dnn/cpu/simd/transpose.h"

#include <algorithm>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/simd/transpose.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

template <class T>
HWY_INLINE void transpose_pixels(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows,
                                 int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      std::memcpy(to + column * to_stride + row, from + row * from_stride + column, sizeof(T));
    }
  }
}

#if HWY_TARGET != HWY_SCALAR
// Four floats from every fourth row.
template <class D>
HWY_INLINE hn::Vec<D> load_fours(D d, const float* from, int64_t stride) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_fours(half, from + hn::MaxLanes(half) * stride, stride),
                       load_fours(half, from, stride));
  }
}
#endif

// Of four columns, and as many rows as D has lanes.
template <class D, class T>
HWY_INLINE void transpose_strip(D d, const T* from, int64_t from_stride, T* to, int64_t to_stride) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (std::is_same_v<T, float>) {
    const auto row = [&](int index) GRAVEN_INLINE_LAMBDA {
      return load_fours(d, from + index * from_stride, from_stride);
    };
    const auto even_low = hn::InterleaveLower(d, row(0), row(2));
    const auto odd_low = hn::InterleaveLower(d, row(1), row(3));
    const auto even_high = hn::InterleaveUpper(d, row(0), row(2));
    const auto odd_high = hn::InterleaveUpper(d, row(1), row(3));
    hn::StoreU(hn::InterleaveLower(d, even_low, odd_low), d, to);
    hn::StoreU(hn::InterleaveUpper(d, even_low, odd_low), d, to + to_stride);
    hn::StoreU(hn::InterleaveLower(d, even_high, odd_high), d, to + 2 * to_stride);
    hn::StoreU(hn::InterleaveUpper(d, even_high, odd_high), d, to + 3 * to_stride);
    return;
  }
#endif
  transpose_pixels(from, from_stride, to, to_stride, hn::MaxLanes(d), 4);
}

// Of at least four columns, and of rows that fill a D. The last strip each way overlaps the one before.
template <class D, class T>
HWY_INLINE void transpose_strips(D d, const T* from, int64_t from_stride, T* to, int64_t to_stride,
                                 int64_t rows, int64_t columns) {
  constexpr int64_t kHeight = hn::MaxLanes(D());
  // Blocks use up whole cache lines on both sides.
  constexpr int64_t kBlockRows = 16;
  constexpr int64_t kBlockColumns = 64;
  for (int64_t left = 0; left < columns; left += kBlockColumns) {
    for (int64_t top = 0; top < rows; top += kBlockRows) {
      for (int64_t x = left; x < std::min(left + kBlockColumns, columns); x += 4) {
        const int64_t column = std::min(x, columns - 4);
        for (int64_t y = top; y < std::min(top + kBlockRows, rows); y += kHeight) {
          const int64_t row = std::min(y, rows - kHeight);
          transpose_strip(d, from + row * from_stride + column, from_stride, to + column * to_stride + row,
                          to_stride);
        }
      }
    }
  }
}

template <class T>
void transpose(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows, int64_t columns) {
  // The halves of a channel shuffle, or the planes of a colour image.
  if (constexpr int64_t kStep = kLanesOf<T>;
      (rows == 2 || rows == 3) && to_stride == rows && columns >= kStep) {
    for (int64_t x = 0; x < columns; x += kStep) {
      const int64_t column = std::min(x, columns - kStep);
      const auto row = [&](int index)
                           GRAVEN_INLINE_LAMBDA { return Whole().load(from + index * from_stride + column); };
      rows == 2 ? hn::StoreInterleaved2(row(0), row(1), kTag<T>, to + column * rows)
                : hn::StoreInterleaved3(row(0), row(1), row(2), kTag<T>, to + column * rows);
    }
    return;
  }
  if (columns < 4 || rows < 4) return transpose_pixels(from, from_stride, to, to_stride, rows, columns);
  if (rows >= kLanesOf<T>) return transpose_strips(kTag<T>, from, from_stride, to, to_stride, rows, columns);
  transpose_strips(hn::CappedTag<T, 4>(), from, from_stride, to, to_stride, rows, columns);
}

}  // namespace

std::pair<TransposeFunction<float>, TransposeFunction<double>> find_transpose_function() {
  return {transpose<float>, transpose<double>};
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_transpose_function);

template <class T>
TransposeFunction<T> transpose_function() {
  return std::get<TransposeFunction<T>>(HWY_DYNAMIC_DISPATCH(find_transpose_function)());
}

template TransposeFunction<float> transpose_function();
template TransposeFunction<double> transpose_function();

}  // namespace graven::dnn::cpu::simd
#endif
