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
HWY_INLINE void transpose_cells(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows,
                                int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      std::memcpy(to + column * to_stride + row, from + row * from_stride + column, sizeof(T));
    }
  }
}

HWY_INLINE void transpose_4x4(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
#if HWY_TARGET == HWY_SCALAR
  transpose_cells(from, from_stride, to, to_stride, 4, 4);
#else
  const hn::Full128<float> d;
  const auto row = [&](int index) GRAVEN_INLINE_LAMBDA { return hn::LoadU(d, from + index * from_stride); };
  const auto even_low = hn::InterleaveLower(d, row(0), row(2));
  const auto odd_low = hn::InterleaveLower(d, row(1), row(3));
  const auto even_high = hn::InterleaveUpper(d, row(0), row(2));
  const auto odd_high = hn::InterleaveUpper(d, row(1), row(3));
  hn::StoreU(hn::InterleaveLower(d, even_low, odd_low), d, to);
  hn::StoreU(hn::InterleaveUpper(d, even_low, odd_low), d, to + to_stride);
  hn::StoreU(hn::InterleaveLower(d, even_high, odd_high), d, to + 2 * to_stride);
  hn::StoreU(hn::InterleaveUpper(d, even_high, odd_high), d, to + 3 * to_stride);
#endif
}

HWY_INLINE void transpose_4x4(const double* from, int64_t from_stride, double* to, int64_t to_stride) {
  transpose_cells(from, from_stride, to, to_stride, 4, 4);
}

template <class T>
void transpose(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows, int64_t columns) {
  // The halves of a channel shuffle, or the planes of a colour image.
  if ((rows == 2 || rows == 3) && to_stride == rows) {
    constexpr int64_t kStep = kLanesOf<T>;
    const auto row = [&](int index) GRAVEN_INLINE_LAMBDA { return Whole().load(from + index * from_stride); };
    for (; columns >= kStep; columns -= kStep, from += kStep, to += rows * kStep) {
      rows == 2 ? hn::StoreInterleaved2(row(0), row(1), kTag<T>, to)
                : hn::StoreInterleaved3(row(0), row(1), row(2), kTag<T>, to);
    }
  }
  // Blocks use up whole cache lines on both sides.
  constexpr int64_t kBlockRows = 16;
  constexpr int64_t kBlockColumns = 64;
  for (int64_t left = 0; left < columns; left += kBlockColumns) {
    const int64_t width = std::min(kBlockColumns, columns - left);
    for (int64_t top = 0; top < rows; top += kBlockRows) {
      const int64_t height = std::min(kBlockRows, rows - top);
      const T* source = from + top * from_stride + left;
      T* target = to + left * to_stride + top;
      const int64_t whole_rows = height / 4 * 4;
      const int64_t whole_columns = width / 4 * 4;
      for (int64_t row = 0; row < whole_rows; row += 4) {
        for (int64_t column = 0; column < whole_columns; column += 4) {
          transpose_4x4(source + row * from_stride + column, from_stride, target + column * to_stride + row,
                        to_stride);
        }
      }
      transpose_cells(source + whole_columns, from_stride, target + whole_columns * to_stride, to_stride,
                      whole_rows, width - whole_columns);
      transpose_cells(source + whole_rows * from_stride, from_stride, target + whole_rows, to_stride,
                      height - whole_rows, width);
    }
  }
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
