// How kernels read a strip. Highway includes this once per target.
#if defined(GRAVEN_SIMD_STRIPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAVEN_SIMD_STRIPS_INL_H
#undef GRAVEN_SIMD_STRIPS_INL_H
#else
#define GRAVEN_SIMD_STRIPS_INL_H
#endif

#include "base/half.h"
#include "dnn/cpu/narrow/strips.h"
#include "dnn/cpu/quantized/bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {

inline constexpr int64_t kStripWidth = kTileVectors * kLanes;

HWY_INLINE Vector load_widened(const float* from) {
  return Whole().load(from);
}

HWY_INLINE Vector load_widened(const uint8_t* from) {
  return hn::ConvertTo(kFloats, load_bytes(Whole(), from));
}

HWY_INLINE Vector load_widened(const BFloat16* from) {
  return hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<hwy::bfloat16_t, Floats>(),
                                          reinterpret_cast<const hwy::bfloat16_t*>(from)));
}

// Where the processor does not convert float16, Highway's code loses infinities and NaN.
HWY_INLINE Vector load_widened(const Half* from) {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  float values[kLanes];
  for (int64_t lane = 0; lane < kLanes; ++lane) values[lane] = static_cast<float>(from[lane]);
  return Whole().load(values);
#else
  return hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<hwy::float16_t, Floats>(),
                                          reinterpret_cast<const hwy::float16_t*>(from)));
#endif
}

template <class T>
HWY_INLINE const T* weights_of(const Strips& b, int64_t strip) {
  return reinterpret_cast<const T*>(static_cast<const char*>(b.weights) + strip * b.strip_bytes);
}

// Walks down some strips of codes, a word and a group at a time. Their vectors are numbered through.
template <int kBits, int kStrips>
class CodeReader {
 public:
  static constexpr int kVectors = kStrips * kTileVectors;
  static constexpr int kPerWord = 32 / kBits;

  HWY_INLINE CodeReader(const Strips& b, const int64_t* strips, int64_t first_group = 0)
      : b_(b), groups_left_(b.groups_per_block) {
    int64_t first_block = 0;
    if (first_group > 0) {
      first_block = first_group / b.groups_per_block;
      groups_left_ -= first_group % b.groups_per_block;
    }
    GRAVEN_UNROLL
    for (int s = 0; s < kStrips; ++s) {
      words_[s] = weights_of<int32_t>(b, strips[s]) + first_group * group_words() * kStripWidth;
      blocks_[s] = (strips[s] * b.blocks + first_block) * kStripWidth;
    }
  }

  HWY_INLINE int64_t group_words() const { return static_cast<uint64_t>(b_.group_size) / kPerWord; }

  HWY_INLINE Integers word(int v) const {
    return hn::LoadU(kIntegers, words_[v / kTileVectors] + v % kTileVectors * kLanes);
  }

  HWY_INLINE void load_scales(Vector (&scales)[kVectors]) const {
    b_.has_float16_scales ? load_per_block<Half>(b_.scales, scales)
                          : load_per_block<float>(b_.scales, scales);
  }

  HWY_INLINE void load_zero_points(Vector (&zero_points)[kVectors]) const {
    if (b_.zero_points == nullptr)
      return for_each_in(zero_points,
                         [](Vector& each) GRAVEN_INLINE_LAMBDA { each = splat(1 << (kBits - 1)); });
    b_.has_byte_zero_points ? load_per_block<uint8_t>(b_.zero_points, zero_points)
                            : load_per_block<float>(b_.zero_points, zero_points);
  }

  HWY_INLINE void next_word() {
    GRAVEN_UNROLL
    for (const int32_t*& words : words_) step(words, kStripWidth);
  }

  HWY_INLINE void next_group() {
    if (--groups_left_ > 0) return;
    groups_left_ = b_.groups_per_block;
    GRAVEN_UNROLL
    for (int64_t& block : blocks_) block += kStripWidth;
  }

 private:
  template <class T>
  HWY_INLINE void load_per_block(const void* array, Vector (&values)[kVectors]) const {
    GRAVEN_UNROLL
    for (int v = 0; v < kVectors; ++v)
      values[v] =
          load_widened(static_cast<const T*>(array) + blocks_[v / kTileVectors] + v % kTileVectors * kLanes);
  }

  const Strips& b_;
  const int32_t* words_[kStrips];
  int64_t blocks_[kStrips];
  int64_t groups_left_;  // Of this block.
};

template <int kVectors>
HWY_INLINE void clear(float* sums) {
  GRAVEN_UNROLL
  for (int v = 0; v < kVectors; ++v) Whole().store(splat(0), sums + v * kLanes);
}

// Between groups, the sums of a tile wait in memory.
HWY_INLINE void add_product_at(float* sum, Vector a, Vector b) {
  Whole().store(hn::MulAdd(a, b, Whole().load(sum)), sum);
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
