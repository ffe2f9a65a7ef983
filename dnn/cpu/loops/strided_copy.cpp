#include "dnn/cpu/loops/strided_copy.h"

#include <array>
#include <bit>
#include <cstring>

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/simd/transpose.h"
#include "dnn/geometry.h"

namespace graven::dnn::cpu {
namespace {

// Two copies of kPiece bytes that overlap cover any row of up to twice that.
template <int64_t kPiece>
void copy_short_rows(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride,
                     int64_t rows, int64_t bytes) {
  for (int64_t row = 0; row < rows; ++row) {
    for (const int64_t at : {int64_t{0}, bytes - kPiece})
      std::memcpy(to + row * to_stride + at, from + row * from_stride + at, kPiece);
  }
}

// For a source whose last two axes are rows of neighbouring elements.
KernelPtr copy_by_rows(const Indexer& source, int64_t size) {
  Indexer starts = source;
  const int64_t bytes = source.extents[--starts.rank] * size;
  const int64_t height = starts.extents[starts.rank - 1];
  const int64_t stride = starts.strides[starts.rank - 1] * size;
  return make_kernel([=](const Call& call) {
    pool_of(call.stream).for_ranges(starts.count(), 2 + bytes / 8, [&](Range rows, int) {
      while (rows.begin < rows.end) {
        const int64_t count = std::min(rows.size(), height - rows.begin % height);
        copy_rows(call.in<std::byte>(0) + starts(rows.begin) * size, stride,
                  call.out<std::byte>() + rows.begin * bytes, bytes, count, bytes);
        rows.begin += count;
      }
    });
  });
}

template <class T>
KernelPtr copy_by_runs(const Indexer& source) {
  return make_kernel([source](const Call& call) {
    pool_of(call.stream).for_ranges(source.count(), 1, [&](Range positions, int) {
      gather(call.in<T>(0), source, positions, call.out<T>() + positions.begin);
    });
  });
}

void transpose_bytes(const uint8_t* from, int64_t from_stride, uint8_t* to, int64_t to_stride, int64_t rows,
                     int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, from += from_stride) {
#pragma GCC unroll 4
    for (int64_t column = 0; column < columns; ++column) to[column * to_stride + row] = from[column];
  }
}

// The input is contiguous along `near` and the output along the last axis: each plane of the two is
// transposed.
template <class T>
KernelPtr copy_by_planes(const Indexer& source, int near, simd::TransposeFunction<T> transpose) {
  const int last = source.rank - 1;
  Shape extents(source.extents, source.extents + source.rank);
  const Shape out_strides = contiguous_strides(extents);
  const int64_t rows = std::exchange(extents[last], 1);
  const int64_t columns = std::exchange(extents[near], 1);
  const Indexer from_plane =
      make_indexer(extents, {source.strides, source.strides + source.rank}, source.start);
  const Indexer to_plane = make_indexer(extents, out_strides);
  const int64_t from_stride = source.strides[last];
  const int64_t to_stride = out_strides[near];
  return make_kernel([=](const Call& call) {
    // A plane is cut along its longer side.
    constexpr int64_t kSlice = 256;
    const bool cuts_rows = rows > columns;
    const int64_t slices = ceil_div(std::max(rows, columns), kSlice);
    pool_of(call.stream)
        .for_ranges(from_plane.count() * slices, rows * columns / slices, [&](Range range, int) {
          for (int64_t index = range.begin; index < range.end; ++index) {
            // A shuffle of channels has planes so small that dividing would take longer than they do.
            const int64_t plane = slices == 1 ? index : index / slices;
            const Range slice = part_of(std::max(rows, columns), slices, index - plane * slices, 16);
            const Range down = cuts_rows ? slice : Range{0, rows};
            const Range across = cuts_rows ? Range{0, columns} : slice;
            transpose(call.in<T>(0) + from_plane(plane) + down.begin * from_stride + across.begin,
                      from_stride, call.out<T>() + to_plane(plane) + across.begin * to_stride + down.begin,
                      to_stride, down.size(), across.size());
          }
        });
  });
}

}  // namespace

void copy_rows(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride, int64_t rows,
               int64_t bytes) {
  static constexpr std::array kShort{copy_short_rows<1>, copy_short_rows<2>,  copy_short_rows<4>,
                                     copy_short_rows<8>, copy_short_rows<16>, copy_short_rows<32>,
                                     copy_short_rows<64>};
  if (bytes == 0) return;
  if (const size_t power = std::bit_width<uint64_t>(bytes) - 1; power < kShort.size())
    return kShort[power](from, from_stride, to, to_stride, rows, bytes);
  for (int64_t row = 0; row < rows; ++row) std::memcpy(to + row * to_stride, from + row * from_stride, bytes);
}

KernelPtr strided_copy(const Indexer& source, DType dtype) {
  constexpr int64_t kLongestRow = 256, kFewestRows = 4;
  const int last = source.rank - 1;
  if (last > 0 && source.strides[last] == 1 && source.extents[last] <= kLongestRow &&
      source.extents[last - 1] >= kFewestRows)
    return copy_by_rows(source, size_of(dtype));
  const auto near = static_cast<int>(std::find(source.strides, source.strides + last, 1) - source.strides);
  const bool has_planes = near < last && source.strides[last] > 1;
  switch (size_of(dtype)) {
    case 1: return has_planes ? copy_by_planes(source, near, transpose_bytes) : copy_by_runs<uint8_t>(source);
    case 2: return copy_by_runs<uint16_t>(source);
    case 4:
      return has_planes ? copy_by_planes(source, near, simd::transpose_function())
                        : copy_by_runs<uint32_t>(source);
    default: return copy_by_runs<uint64_t>(source);
  }
}

}  // namespace graven::dnn::cpu
