// What all vector kernels share. Highway includes this once per target.
#if defined(GRAVEN_SIMD_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAVEN_SIMD_VECTOR_INL_H
#undef GRAVEN_SIMD_VECTOR_INL_H
#else
#define GRAVEN_SIMD_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

// Vectors stay in registers only if the lambdas that handle them are inlined, and their loops unrolled.
#define GRAVEN_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))
#define GRAVEN_UNROLL _Pragma("GCC unroll 32")
// No iteration of the next loop reads what another writes, so it can be vectorised without a check for
// overlap.
#ifdef __clang__
#define GRAVEN_INDEPENDENT
#else
#define GRAVEN_INDEPENDENT _Pragma("GCC ivdep")
#endif

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
inline constexpr hn::ScalableTag<T> kTag;
template <class T>
using VectorOf = hn::Vec<hn::ScalableTag<T>>;
template <class T>
inline constexpr int64_t kLanesOf = hn::MaxLanes(kTag<T>);

using Floats = hn::ScalableTag<float>;
using Vector = VectorOf<float>;
inline constexpr Floats kFloats;
inline constexpr int64_t kLanes = kLanesOf<float>;
inline constexpr bool kIsX86Vector = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;
inline constexpr bool kIsAvx512 = kIsX86Vector && kLanes == 16;
// Whether part of a vector is as cheap to load and store as all of it.
inline constexpr bool kHasMasks = kIsAvx512;
inline constexpr int kRegisters = HWY_ARCH_X86 && !kIsAvx512 ? 16 : 32;
// Across a tile of the GEMM, whose accumulators take three quarters of the registers.
inline constexpr int kTileVectors = kRegisters / 8;

HWY_INLINE Vector splat(float value) {
  return hn::Set(kFloats, value);
}

// sum += a * b, in sum's own register. Left the choice among x86's three forms of the instruction, GCC moves
// accumulators about and spills them, which costs a tenth of the speed.
template <class V>
HWY_INLINE void add_product(V& sum, V a, V b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  auto raw = sum.raw;  // As an operand, a member would keep its whole struct in memory.
  if constexpr (std::is_same_v<V, Vector>) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
  } else {
    asm volatile("vfmadd231pd %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
  }
  sum.raw = raw;
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

// Steps a pointer, hiding the result. Otherwise GCC precomputes every such address, and keeps them on the
// stack.
template <class T>
HWY_INLINE T step(T& pointer, int64_t stride) {
  const T before = pointer;
  pointer += stride;
  asm volatile("" : "+r"(pointer));
  return before;
}

// These keep a NaN in `x`. On x86 that is what the instruction does with its second operand.
template <class V>
HWY_INLINE V at_least(V x, V low) {
  return kIsX86Vector ? hn::Max(low, x) : hn::IfThenElse(x < low, low, x);
}

template <class V>
HWY_INLINE V at_most(V x, V high) {
  return kIsX86Vector ? hn::Min(high, x) : hn::IfThenElse(x > high, high, x);
}

template <class V>
HWY_INLINE V clamp(V x, V low, V high) {
  return at_most(at_least(x, low), high);
}

// Visits the vectors of an array of any rank.
template <class Values, class Visit>
HWY_INLINE void for_each_in(Values& values, Visit visit) {
  if constexpr (std::is_array_v<Values>) {
    GRAVEN_UNROLL
    for (auto& part : values) for_each_in(part, visit);
  } else {
    visit(values);
  }
}

// A bound takes as long as a multiply-add, so an infinite one is left out.
template <class Values, class T>
HWY_INLINE void clamp_all(Values& values, T low, T high) {
  const auto limit_to = [&](T bound, auto limit) GRAVEN_INLINE_LAMBDA {
    for_each_in(values, [&](VectorOf<T>& x) GRAVEN_INLINE_LAMBDA { x = limit(x, hn::Set(kTag<T>, bound)); });
  };
  if (low != -INFINITY)
    limit_to(low, [](auto x, auto bound) GRAVEN_INLINE_LAMBDA { return at_least(x, bound); });
  if (high != INFINITY)
    limit_to(high, [](auto x, auto bound) GRAVEN_INLINE_LAMBDA { return at_most(x, bound); });
}

// These keep a NaN in either operand.
HWY_INLINE Vector maximum(Vector a, Vector b) {
  return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b));
}

HWY_INLINE Vector minimum(Vector a, Vector b) {
  return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b));
}

HWY_INLINE float sum_of_lanes(Vector x) {
  return hn::GetLane(hn::SumOfLanes(kFloats, x));
}

// Access to a whole vector.
struct Whole {
  template <class T>
  HWY_INLINE VectorOf<T> load(const T* from) const {
    return hn::LoadU(kTag<T>, from);
  }
  template <class T>
  HWY_INLINE void store(VectorOf<T> x, T* to) const {
    hn::StoreU(x, kTag<T>, to);
  }
  HWY_INLINE Vector or_else(Vector x, float /*filler*/) const { return x; }
};

// Access to the first lanes alone: nothing beyond them is touched, and the other lanes load as 0.
struct Partial {
  size_t lanes;

  template <class T>
  HWY_INLINE VectorOf<T> load(const T* from) const {
    if constexpr (kIsX86Vector) return hn::MaskedLoad(hn::FirstN(kTag<T>, lanes), kTag<T>, from);
    T copy[kLanesOf<T>] = {};
    std::memcpy(copy, from, lanes * sizeof(T));
    return hn::LoadU(kTag<T>, copy);
  }
  template <class T>
  HWY_INLINE void store(VectorOf<T> x, T* to) const {
    if constexpr (kHasMasks) return hn::BlendedStore(x, hn::FirstN(kTag<T>, lanes), kTag<T>, to);
    // AVX2's masked store is microcoded on AMD. Two copies that overlap cover any count.
    T copy[kLanesOf<T> < 4 ? 4 : kLanesOf<T>];
    hn::StoreU(x, kTag<T>, copy);
    const auto copy_ends = [&](size_t count) GRAVEN_INLINE_LAMBDA {
      std::memcpy(to, copy, count * sizeof(T));
      std::memcpy(to + lanes - count, copy + lanes - count, count * sizeof(T));
    };
    kLanesOf<T> >= 4 && lanes >= 4   ? copy_ends(4)
    : kLanesOf<T> >= 2 && lanes >= 2 ? copy_ends(2)
                                     : copy_ends(1);
  }
  // x with `filler` in the unused lanes.
  HWY_INLINE Vector or_else(Vector x, float filler) const {
    return hn::IfThenElse(hn::FirstN(kFloats, lanes), x, splat(filler));
  }
};

// Calls body(offset, access) for each vector of `count` floats.
template <class Body>
HWY_INLINE void for_each_vector(int64_t count, Body body) {
  int64_t offset = 0;
  for (; offset + kLanes <= count; offset += kLanes) body(offset, Whole{});
  if constexpr (kLanes > 1) {
    if (offset < count) body(offset, Partial{static_cast<size_t>(count - offset)});
  }
}

// Stores compute(offset, access) for each vector. Four are computed together, so that their long chains of
// dependent instructions can overlap.
template <class Compute>
HWY_INLINE void map_vectors(int64_t count, float* out, Compute compute) {
  int64_t done = 0;
  for (; done + 4 * kLanes <= count; done += 4 * kLanes) {
    Vector results[4];
    GRAVEN_UNROLL
    for (int i = 0; i < 4; ++i) results[i] = compute(done + i * kLanes, Whole{});
    GRAVEN_UNROLL
    for (int i = 0; i < 4; ++i) hn::StoreU(results[i], kFloats, out + done + i * kLanes);
  }
  for_each_vector(count - done, [&](int64_t i, auto access) GRAVEN_INLINE_LAMBDA {
    access.store(compute(done + i, access), out + done + i);
  });
}

// Combines term(offset, access) over a row, in several chains so that none waits for its own last step.
template <class Term, class Combine>
HWY_INLINE Vector combine_terms(int64_t count, float identity, Term term, Combine combine) {
  Vector chains[4] = {splat(identity), splat(identity), splat(identity), splat(identity)};
  int64_t done = 0;
  for (; done + 4 * kLanes <= count; done += 4 * kLanes) {
    GRAVEN_UNROLL
    for (int i = 0; i < 4; ++i) chains[i] = combine(chains[i], term(done + i * kLanes, Whole{}));
  }
  for_each_vector(count - done, [&](int64_t i, auto access) GRAVEN_INLINE_LAMBDA {
    chains[0] = combine(chains[0], access.or_else(term(done + i, access), identity));
  });
  return combine(combine(chains[0], chains[1]), combine(chains[2], chains[3]));
}

// It may drop a NaN.
template <class Term>
HWY_INLINE Vector largest_term(int64_t count, Term term) {
  const auto larger = [](Vector a, Vector b) GRAVEN_INLINE_LAMBDA { return hn::Max(a, b); };
  return hn::MaxOfLanes(kFloats, combine_terms(count, -INFINITY, term, larger));
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
