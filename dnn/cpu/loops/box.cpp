// A box is copied a plane at a time. The strides decide which two axes make the plane, and how it is copied.
#include "dnn/cpu/loops/box.h"

#include <algorithm>
#include <numeric>

#include "dnn/cpu/loops/copy_rows.h"
#include "dnn/cpu/simd/transpose.h"

namespace graven::dnn::cpu {
namespace {

constexpr int64_t kShortRow = 8;

struct Axis {
  int64_t extent = 1, from = 0, to = 0;
};

using Axes = std::array<Axis, kBoxRank>;

// The axes that are left have an extent of 1, and come last.
Axes merged(const PerAxis& extents, const PerAxis& from, const PerAxis& to) {
  Axes axes;
  size_t count = 0;
  for (size_t axis = 0; axis < kBoxRank; ++axis) {
    if (extents[axis] == 1) continue;
    Axis& last = axes[count == 0 ? 0 : count - 1];
    if (count > 0 && from[axis] == last.from * last.extent && to[axis] == last.to * last.extent) {
      last.extent *= extents[axis];
    } else {
      axes[count++] = {extents[axis], from[axis], to[axis]};
    }
  }
  return axes;
}

// A contiguous run that is as large as some element moves as one. Gives the size of the elements.
int64_t join_short_runs(Axes& axes, int64_t size, const std::byte* from, const std::byte* to) {
  const Axis run = axes[0];
  const int64_t bytes = run.extent * size;
  const auto moves_by_runs = [&](const Axis& axis) {
    return axis.from % run.extent == 0 && axis.to % run.extent == 0;
  };
  if (run.from != 1 || run.to != 1 || (bytes != 2 && bytes != 4 && bytes != 8) ||
      (reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to)) % bytes != 0 ||
      !std::all_of(axes.begin() + 1, axes.end(), moves_by_runs))
    return size;
  for (size_t axis = 1; axis < kBoxRank; ++axis)
    axes[axis - 1] = {axes[axis].extent, axes[axis].from / run.extent, axes[axis].to / run.extent};
  axes.back() = {};
  return bytes;
}

// First the axis that is contiguous in the target, then any other that is in the source.
void choose_plane(Axes& axes) {
  constexpr int64_t kTinyPlane = 32, kFewRows = 4;
  if (const auto written = std::ranges::find(axes, 1, &Axis::to); written != axes.end())
    std::swap(axes[0], *written);
  const auto read = std::ranges::find(axes, 1, &Axis::from);
  const bool copies_rows = axes[0].from == 0 || axes[0].from == 1;
  if (!copies_rows && read != axes.end()) std::swap(axes[1], *read);
  // Among many tiny planes, starting each would take most of the time.
  const bool is_tiny = copies_rows ? axes[1].extent < kFewRows : axes[0].extent * axes[1].extent < kTinyPlane;
  if (is_tiny && axes[2].extent > kTinyPlane) std::swap(axes[1], axes[2]);
}

// For short rows that follow one another in the target, whatever their order in the source: a few at a time,
// with one shuffle. Gives how many it has copied, which leaves out the last ones.
int64_t shuffle_rows(const void* from, void* to, int64_t size, const Axis& across, const Axis& down) {
  constexpr int64_t kLeastRows = 64;
  const int64_t lanes = simd::kShuffledBytes / size;
  const int64_t reach = (across.extent - 1) * std::abs(across.from) + 1;
  if (down.extent < kLeastRows || across.to != 1 || down.to != across.extent || down.from <= 0 ||
      std::max(reach, across.extent) > lanes)
    return 0;
  const int64_t together = std::min(lanes / across.extent, (lanes - reach) / down.from + 1);
  const int64_t lowest = std::min<int64_t>((across.extent - 1) * across.from, 0);
  std::array<uint8_t, simd::kShuffledBytes> table{};
  uint8_t* entry = table.data();
  for (int64_t row = 0; row < together; ++row) {
    for (int64_t i = 0; i < across.extent; ++i, entry += size)
      std::iota(entry, entry + size, (row * down.from + i * across.from - lowest) * size);
  }
  // A shuffle reads and writes whole vectors.
  const int64_t count = (down.extent - lanes) / together;
  simd::shuffle_bytes(static_cast<const uint8_t*>(from) + lowest * size, together * down.from * size,
                      static_cast<uint8_t*>(to), together * down.to * size, count, table.data());
  return count * together;
}

// Each row runs backwards in the source. The last shuffle of a row overlaps the one before.
void reverse_rows(const void* from, void* to, int64_t size, const Axis& across, const Axis& down) {
  constexpr int64_t kBytes = simd::kShuffledBytes;
  std::array<uint8_t, kBytes> table{};
  for (int64_t byte = 0; byte < kBytes; ++byte) table[byte] = byte ^ (kBytes - size);
  const int64_t bytes = across.extent * size;
  for (int64_t row = 0; row < down.extent; ++row) {
    const uint8_t* end = static_cast<const uint8_t*>(from) + (row * down.from + 1) * size;
    uint8_t* out = static_cast<uint8_t*>(to) + row * down.to * size;
    simd::shuffle_bytes(end - kBytes, -kBytes, out, kBytes, bytes / kBytes, table.data());
    if (bytes % kBytes != 0)
      simd::shuffle_bytes(end - bytes, 0, out + bytes - kBytes, kBytes, 1, table.data());
  }
}

template <class T>
void copy_elements(const T* from, T* to, Axis across, Axis down) {
  if (across.extent < 2 * kShortRow && down.extent > across.extent) std::swap(across, down);
  for (int64_t row = 0; row < down.extent; ++row, from += down.from, to += down.to) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < across.extent; ++i) to[i * across.to] = from[i * across.from];
  }
}

// It needs squares of 16 bytes, or a few rows that are packed on one side.
bool has_vector_transpose(const Axis& across, const Axis& down, int64_t size) {
  constexpr int64_t kSideBytes = 16, kMostInterleaved = 4;
  return std::min(across.extent, down.extent) * size >= kSideBytes ||
         (across.extent <= kMostInterleaved && down.to == across.extent) ||
         (down.extent <= kMostInterleaved && across.from == down.extent);
}

template <class T>
void copy_plane(const T* from, T* to, const Axis& across, Axis down) {
  constexpr int64_t kSize = sizeof(T);
  const int64_t done =
      across.extent * kSize <= simd::kShuffledBytes ? shuffle_rows(from, to, kSize, across, down) : 0;
  from += done * down.from;
  to += done * down.to;
  down.extent -= done;
  if (across.to == 1 && across.from == 1) {
    copy_rows(reinterpret_cast<const std::byte*>(from), down.from * kSize, reinterpret_cast<std::byte*>(to),
              down.to * kSize, down.extent, across.extent * kSize);
  } else if (across.to == 1 && across.from == 0) {
    simd::fill_function<T>()(from, down.from, to, down.to, down.extent, across.extent);
  } else if (across.to == 1 && down.from == 1 && has_vector_transpose(across, down, kSize)) {
    simd::transpose_function<T>()(from, across.from, to, down.to, across.extent, down.extent);
  } else if (across.to == 1 && across.from == -1 && across.extent * kSize >= 4 * simd::kShuffledBytes) {
    reverse_rows(from, to, kSize, across, down);
  } else if (across.to == 1 && across.from == 2 && across.extent >= kShortRow) {
    simd::every_other_function<T>()(from, down.from, to, down.to, down.extent, across.extent);
  } else {
    copy_elements(from, to, across, down);
  }
}

template <class T>
void copy_planes(const Axes& axes, const std::byte* from, std::byte* to) {
  const auto& [across, down, inner, outer] = axes;
  for (int64_t i = 0; i < outer.extent; ++i) {
    for (int64_t j = 0; j < inner.extent; ++j) {
      copy_plane(reinterpret_cast<const T*>(from) + (i * outer.from + j * inner.from),
                 reinterpret_cast<T*>(to) + (i * outer.to + j * inner.to), across, down);
    }
  }
}

template <class Action>
void with_type_of(int64_t size, Action action) {
  switch (size) {
    case 1: return action(uint8_t{});
    case 2: return action(uint16_t{});
    case 4: return action(float{});
    default: return action(double{});
  }
}

}  // namespace

void copy_box(const PerAxis& extents, int64_t size, const Strided<const std::byte>& from,
              const Strided<std::byte>& to) {
  Axes axes = merged(extents, from.strides, to.strides);
  size = join_short_runs(axes, size, from.data, to.data);
  choose_plane(axes);
  with_type_of(size, [&]<class T>(T) { copy_planes<T>(axes, from.data, to.data); });
}

void fill(const std::byte* element, int64_t size, std::byte* to, int64_t count) {
  with_type_of(size, [&]<class T>(T) {
    simd::fill_function<T>()(reinterpret_cast<const T*>(element), 0, reinterpret_cast<T*>(to), count, 1,
                             count);
  });
}

}  // namespace graven::dnn::cpu
