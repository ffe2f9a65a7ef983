#include "dnn/cpu/simd/transpose.h"

#include <algorithm>
#include <tuple>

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

// Of a square whose rows fill 16 bytes. Each round interleaves the upper half of the rows with the lower.
template <class T>
HWY_INLINE void transpose_square(const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  constexpr int kSide = 16 / sizeof(T);
#if HWY_TARGET == HWY_SCALAR
  transpose_pixels(from, from_stride, to, to_stride, kSide, kSide);
#else
  constexpr hn::Full128<T> d;
  hn::Vec<hn::Full128<T>> rows[kSide], mixed[kSide];
  GRAVEN_UNROLL
  for (int i = 0; i < kSide; ++i) rows[i] = hn::LoadU(d, from + i * from_stride);
  GRAVEN_UNROLL
  for (int round = 1; round < kSide; round *= 2) {
    GRAVEN_UNROLL
    for (int i = 0; i < kSide / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(d, rows[i], rows[i + kSide / 2]);
      mixed[2 * i + 1] = hn::InterleaveUpper(d, rows[i], rows[i + kSide / 2]);
    }
    GRAVEN_UNROLL
    for (int i = 0; i < kSide; ++i) rows[i] = mixed[i];
  }
  GRAVEN_UNROLL
  for (int i = 0; i < kSide; ++i) hn::StoreU(rows[i], d, to + i * to_stride);
#endif
}

template <class T>
HWY_INLINE void transpose_squares(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows,
                                  int64_t columns) {
  constexpr int64_t kSide = 16 / sizeof(T);
  if (rows < kSide || columns < kSide)
    return transpose_pixels(from, from_stride, to, to_stride, rows, columns);
  // Bands use up whole cache lines of the target.
  constexpr int64_t kBand = 4 * kSide;
  for (int64_t top = 0; top < rows; top += kBand) {
    for (int64_t x = 0; x < columns; x += kSide) {
      const int64_t column = std::min(x, columns - kSide);
      for (int64_t y = top; y < std::min(top + kBand, rows); y += kSide) {
        const int64_t row = std::min(y, rows - kSide);
        transpose_square(from + row * from_stride + column, from_stride, to + column * to_stride + row,
                         to_stride);
      }
    }
  }
}

// Four wider elements fill a square.
template <class T>
constexpr int64_t kMostInterleaved = sizeof(T) < 4 ? 4 : 3;

// A few rows become the channels of pixels.
template <class T>
HWY_INLINE void interleave(const T* from, int64_t from_stride, T* to, int64_t rows, int64_t columns) {
  for (int64_t x = 0; x < columns; x += kLanesOf<T>) {
    const int64_t column = std::min(x, columns - kLanesOf<T>);
    const auto row = [&](int index)
                         GRAVEN_INLINE_LAMBDA { return Whole().load(from + index * from_stride + column); };
    switch (rows) {
      case 2: hn::StoreInterleaved2(row(0), row(1), kTag<T>, to + column * rows); break;
      case 3: hn::StoreInterleaved3(row(0), row(1), row(2), kTag<T>, to + column * rows); break;
      default:
        if constexpr (kMostInterleaved<T> == 4)
          hn::StoreInterleaved4(row(0), row(1), row(2), row(3), kTag<T>, to + column * rows);
    }
  }
}

// The reverse.
template <class T>
HWY_INLINE void deinterleave(const T* from, T* to, int64_t to_stride, int64_t rows, int64_t columns) {
  for (int64_t y = 0; y < rows; y += kLanesOf<T>) {
    const int64_t row = std::min(y, rows - kLanesOf<T>);
    VectorOf<T> first = hn::Zero(kTag<T>), second = first, third;
    if (columns == 2) {
      hn::LoadInterleaved2(kTag<T>, from + row * 2, first, second);
    } else if (columns == 3) {
      hn::LoadInterleaved3(kTag<T>, from + row * 3, first, second, third);
      Whole().store(third, to + 2 * to_stride + row);
    } else if constexpr (kMostInterleaved<T> == 4) {
      VectorOf<T> fourth;
      hn::LoadInterleaved4(kTag<T>, from + row * 4, first, second, third, fourth);
      Whole().store(third, to + 2 * to_stride + row);
      Whole().store(fourth, to + 3 * to_stride + row);
    }
    Whole().store(first, to + row);
    Whole().store(second, to + to_stride + row);
  }
}

template <class T>
void transpose(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows, int64_t columns) {
  // The halves of a channel shuffle, complex numbers, or a colour image.
  if (rows >= 2 && rows <= kMostInterleaved<T> && to_stride == rows && columns >= kLanesOf<T>)
    return interleave(from, from_stride, to, rows, columns);
  if (columns >= 2 && columns <= kMostInterleaved<T> && from_stride == columns && rows >= kLanesOf<T>)
    return deinterleave(from, to, to_stride, rows, columns);
  if constexpr (std::is_same_v<T, float>) {
    if (columns >= 4 && rows >= kLanes)
      return transpose_strips(kTag<T>, from, from_stride, to, to_stride, rows, columns);
  }
  transpose_squares(from, from_stride, to, to_stride, rows, columns);
}

template <class T>
void fill(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows, int64_t columns) {
  constexpr int64_t kStep = kLanesOf<T>;
  const auto value_of = [&](int64_t row)
                            GRAVEN_INLINE_LAMBDA { return hn::Set(kTag<T>, from[row * from_stride]); };
  int64_t row = 0;
  if (columns >= kStep) {
    for (; row < rows; ++row) {
      const VectorOf<T> value = value_of(row);
      for (int64_t x = 0; x + kStep < columns; x += kStep) Whole().store(value, to + row * to_stride + x);
      Whole().store(value, to + row * to_stride + columns - kStep);
    }
  } else if (to_stride == columns) {
    // What a short row writes beyond its end, the next writes over.
    for (; (rows - row) * columns >= kStep; ++row) Whole().store(value_of(row), to + row * columns);
  }
  for (; row < rows; ++row) {
    for (int64_t x = 0; x < columns; ++x)
      std::memcpy(to + row * to_stride + x, from + row * from_stride, sizeof(T));
  }
}

// The last vector starts one element early, so as not to read beyond the row.
template <class T>
void every_other(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows,
                 int64_t columns) {
  constexpr int64_t kStep = kLanesOf<T>;
  for (int64_t row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
    if (columns <= kStep) {
      transpose_pixels(from, 2, to, 0, columns, 1);
      continue;
    }
    VectorOf<T> wanted, others;
    for (int64_t x = 0; x + kStep < columns; x += kStep) {
      hn::LoadInterleaved2(kTag<T>, from + 2 * x, wanted, others);
      Whole().store(wanted, to + x);
    }
    hn::LoadInterleaved2(kTag<T>, from + 2 * (columns - kStep) - 1, others, wanted);
    Whole().store(wanted, to + columns - kStep);
  }
}

}  // namespace

void shuffle(const uint8_t* from, int64_t from_step, uint8_t* to, int64_t to_step, int64_t count,
             const uint8_t* table) {
  for (int64_t i = 0; i < count; ++i, from += from_step, to += to_step) {
#if HWY_TARGET == HWY_SCALAR
    for (int64_t byte = 0; byte < to_step; ++byte) to[byte] = from[table[byte]];
#else
    constexpr hn::Full128<uint8_t> d;
    hn::StoreU(hn::TableLookupBytes(hn::LoadU(d, from), hn::LoadU(d, table)), d, to);
#endif
  }
}

using Functions = std::tuple<TransposeFunction<uint8_t>, TransposeFunction<uint16_t>,
                             TransposeFunction<float>, TransposeFunction<double>>;

Functions find_transpose_function() {
  return {transpose<uint8_t>, transpose<uint16_t>, transpose<float>, transpose<double>};
}

Functions find_fill_function() {
  return {fill<uint8_t>, fill<uint16_t>, fill<float>, fill<double>};
}

Functions find_every_other_function() {
  return {every_other<uint8_t>, every_other<uint16_t>, every_other<float>, every_other<double>};
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_transpose_function);
HWY_EXPORT(find_fill_function);
HWY_EXPORT(find_every_other_function);
HWY_EXPORT(shuffle);

template <class T>
TransposeFunction<T> transpose_function() {
  return std::get<TransposeFunction<T>>(HWY_DYNAMIC_DISPATCH(find_transpose_function)());
}

template <class T>
TransposeFunction<T> fill_function() {
  return std::get<TransposeFunction<T>>(HWY_DYNAMIC_DISPATCH(find_fill_function)());
}

template <class T>
TransposeFunction<T> every_other_function() {
  return std::get<TransposeFunction<T>>(HWY_DYNAMIC_DISPATCH(find_every_other_function)());
}

void shuffle_bytes(const uint8_t* from, int64_t from_step, uint8_t* to, int64_t to_step, int64_t count,
                   const uint8_t* table) {
  HWY_DYNAMIC_DISPATCH(shuffle)(from, from_step, to, to_step, count, table);
}

template TransposeFunction<uint8_t> transpose_function();
template TransposeFunction<uint16_t> transpose_function();
template TransposeFunction<float> transpose_function();
template TransposeFunction<double> transpose_function();
template TransposeFunction<uint8_t> fill_function();
template TransposeFunction<uint16_t> fill_function();
template TransposeFunction<float> fill_function();
template TransposeFunction<double> fill_function();
template TransposeFunction<uint8_t> every_other_function();
template TransposeFunction<uint16_t> every_other_function();
template TransposeFunction<float> every_other_function();
template TransposeFunction<double> every_other_function();

}  // namespace graven::dnn::cpu::simd
#endif
