#include "dnn/cpu/ops/selection_simd.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/ops/selection_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

HWY_NOINLINE void copy_before_zeros(const void* from, size_t bytes, void* to, size_t room) {
  std::memset(to, 0, room);
  std::memcpy(to, from, bytes);
}

// The next kCount elements, or where fewer are left, their copy in `spare` with zeros behind it.
template <class T, size_t kCount>
HWY_INLINE const T* whole_block(const T* from, int64_t left, T (&spare)[kCount]) {
  if (kCount == 1 || left >= int64_t{kCount}) [[likely]]
    return from;
  copy_before_zeros(from, left * sizeof(T), spare, sizeof(spare));
  return spare;
}

template <class Bits, class Key>
void make_keys_of(const void* elements, int64_t count, const KeyOrder& order, void* out) {
  constexpr auto d = kTag<Key>;
  auto* keys = static_cast<Key*>(out);
  const auto magnitude_bits = hn::Set(d, std::numeric_limits<Bits>::max());
  const auto infinity = hn::Set(d, static_cast<Key>(order.infinity));
  const auto flip = hn::Set(d, static_cast<Key>(order.flip));
  const bool is_float = order.infinity != 0;
  Bits spare[kLanesOf<Key>];
  for (int64_t i = 0; i < count; i += kLanesOf<Key>) {
    const Bits* block = whole_block(static_cast<const Bits*>(elements) + i, count - i, spare);
    VectorOf<Key> key;
    if constexpr (sizeof(Bits) == sizeof(Key)) {
      key = hn::LoadU(d, block);
    } else {
      key = hn::PromoteTo(d, hn::LoadU(hn::Rebind<Bits, hn::ScalableTag<Key>>(), block));
    }
    if (is_float) {
      const auto magnitude = hn::And(key, magnitude_bits);
      const auto sign = hn::BroadcastSignBit(key);
      key = hn::IfThenElse(magnitude > infinity, magnitude_bits, hn::Xor(magnitude, sign) - sign);
    }
    hn::StoreU(hn::Xor(key, flip), d, keys + i);
  }
  hn::StoreU(hn::Set(d, std::numeric_limits<Key>::max()), d, keys + count);
}

void make_narrow_keys(const void* elements, int64_t count, const KeyOrder& order, void* keys) {
  if (order.size == 1) return make_keys_of<int8_t, int32_t>(elements, count, order, keys);
  if (order.size == 2) return make_keys_of<int16_t, int32_t>(elements, count, order, keys);
  make_keys_of<int32_t, int32_t>(elements, count, order, keys);
}

template <class Key>
int64_t least_key(const void* array, int64_t count) {
  constexpr auto d = kTag<Key>;
  const auto* keys = static_cast<const Key*>(array);
  auto least = hn::LoadU(d, keys);
  auto other_chain = least;
  int64_t i = kLanesOf<Key>;
  for (; i + kLanesOf<Key> < count; i += 2 * kLanesOf<Key>) {
    least = hn::Min(least, hn::LoadU(d, keys + i));
    other_chain = hn::Min(other_chain, hn::LoadU(d, keys + i + kLanesOf<Key>));
  }
  if (i < count) least = hn::Min(least, hn::LoadU(d, keys + i));
  return hn::GetLane(hn::MinOfLanes(d, hn::Min(least, other_chain)));
}

template <class Key>
int64_t first_below(const void* array, int64_t count, int64_t bound) {
  constexpr auto d = kTag<Key>;
  const auto* keys = static_cast<const Key*>(array);
  for (int64_t i = 0; i < count; i += kLanesOf<Key>) {
    const int64_t lane = hn::FindFirstTrue(d, hn::LoadU(d, keys + i) < hn::Set(d, static_cast<Key>(bound)));
    if (lane >= 0) return i + lane;
  }
  return count;
}

template <class Key>
void insert_keys(const void* array, int64_t count, int64_t row, const Ranking& arguments) {
  constexpr auto d = kTag<Key>;
  const auto* keys = static_cast<const Key*>(array);
  const Ranking ranking = arguments;
  auto* least = static_cast<Key*>(ranking.keys);
  auto* rows = static_cast<Key*>(ranking.rows);
  const int64_t taken = std::min(row, ranking.places) * ranking.stride;
  for (int64_t i = 0; i < count; i += kLanesOf<Key>) {
    const auto key = hn::LoadU(d, keys + i);
    // From the new key's place on, each place takes what is carried and hands on what it had.
    auto carried_key = key;
    auto carried_row = hn::Set(d, static_cast<Key>(row));
    for (int64_t at = i; at < taken; at += ranking.stride) {
      const auto own_key = hn::LoadU(d, least + at);
      const auto own_row = hn::LoadU(d, rows + at);
      const auto yields = key < own_key;
      hn::StoreU(hn::IfThenElse(yields, carried_key, own_key), d, least + at);
      hn::StoreU(hn::IfThenElse(yields, carried_row, own_row), d, rows + at);
      carried_key = hn::IfThenElse(yields, own_key, carried_key);
      carried_row = hn::IfThenElse(yields, own_row, carried_row);
    }
    if (row >= ranking.places) continue;
    hn::StoreU(carried_key, d, least + taken + i);
    hn::StoreU(carried_row, d, rows + taken + i);
  }
}

template <class Bits>
int64_t mark_nonzeros_of(const void* elements, int64_t count, bool ignores_sign, uint64_t* words) {
  constexpr auto d = kTag<Bits>;
  const auto significant = hn::Set(d, std::numeric_limits<Bits>::max() >> (ignores_sign ? 1 : 0));
  int64_t found = 0;
  Bits spare[64];
  for (int64_t i = 0; i < count; i += 64) {
    const Bits* block = whole_block(static_cast<const Bits*>(elements) + i, count - i, spare);
    uint64_t zeros = 0;
#pragma GCC unroll 1
    for (int64_t lane = 0; lane < 64; lane += kLanesOf<Bits>) {
      uint64_t bits = 0;
      const auto is_zero = hn::And(hn::LoadU(d, block + lane), significant) == hn::Zero(d);
      hn::StoreMaskBits(d, is_zero, reinterpret_cast<uint8_t*>(&bits));
      zeros |= bits << lane;
    }
    *words++ = ~zeros;
    found += static_cast<int64_t>(hwy::PopCount(~zeros));
  }
  return found;
}

int64_t mark_nonzeros(const void* elements, int64_t count, DType dtype, uint64_t* words) {
  switch (size_of(dtype)) {
    case 1: return mark_nonzeros_of<uint8_t>(elements, count, false, words);
    case 2: return mark_nonzeros_of<uint16_t>(elements, count, is_float(dtype), words);
    case 4: return mark_nonzeros_of<uint32_t>(elements, count, is_float(dtype), words);
    default: return mark_nonzeros_of<uint64_t>(elements, count, is_float(dtype), words);
  }
}

bool overlaps_any(const Box& box, const BoxColumns& others, float threshold) {
  for (int64_t i = 0; i < others.count; i += kLanes) {
    const auto shared_length = [&](int axis) GRAVEN_INLINE_LAMBDA {
      return hn::Min(splat(box.high[axis]), hn::LoadU(kFloats, others.high[axis] + i)) -
             hn::Max(splat(box.low[axis]), hn::LoadU(kFloats, others.low[axis] + i));
    };
    const Vector height = shared_length(0);
    const Vector width = shared_length(1);
    const Vector shared = height * width;
    const Vector ratio = shared / (splat(box.area) + hn::LoadU(kFloats, others.area + i) - shared);
    const Vector overlap = hn::IfThenElseZero(hn::And(height > splat(0), width > splat(0)), ratio);
    const int64_t lane = hn::FindFirstTrue(kFloats, overlap > splat(threshold));
    if (lane >= 0) return i + lane < others.count;
  }
  return false;
}

}  // namespace

const SelectionKernels* find_selection_kernels() {
  static_assert(kLanes <= kKeySlack);
  static constexpr SelectionKernels kKernels{
      {sizeof(int32_t), make_narrow_keys, least_key<int32_t>, first_below<int32_t>, insert_keys<int32_t>},
      {sizeof(int64_t), make_keys_of<int64_t, int64_t>, least_key<int64_t>, first_below<int64_t>,
       insert_keys<int64_t>},
      mark_nonzeros,
      overlaps_any};
  return &kKernels;
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

KeyOrder::KeyOrder(DType dtype, bool descends) : size(size_of(dtype)), flip(descends ? -1 : 0) {
  if (is_unsigned(dtype)) flip ^= size == sizeof(int64_t) ? INT64_MIN : INT32_MIN;
  if (is_float(dtype)) store_element<double>(&infinity, dtype, 0, INFINITY);
}

HWY_EXPORT(find_selection_kernels);

const SelectionKernels& selection_kernels() {
  return *HWY_DYNAMIC_DISPATCH(find_selection_kernels)();
}

}  // namespace graven::dnn::cpu::simd
#endif
