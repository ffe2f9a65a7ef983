#include "dnn/cpu/strided_copy.h"

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/simd/transpose.h"
#include "dnn/geometry.h"

namespace graven::dnn::cpu {
namespace {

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
            const Range slice = part_of(std::max(rows, columns), slices, index % slices, 16);
            const Range down = cuts_rows ? slice : Range{0, rows};
            const Range across = cuts_rows ? Range{0, columns} : slice;
            transpose(call.in<T>(0) + from_plane(index / slices) + down.begin * from_stride + across.begin,
                      from_stride,
                      call.out<T>() + to_plane(index / slices) + across.begin * to_stride + down.begin,
                      to_stride, down.size(), across.size());
          }
        });
  });
}

}  // namespace

KernelPtr strided_copy(const Indexer& source, DType dtype) {
  const int last = source.rank - 1;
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
