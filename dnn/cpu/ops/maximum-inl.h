// Highway includes this once per target.
#if defined(GRAVEN_OPS_MAXIMUM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAVEN_OPS_MAXIMUM_INL_H
#undef GRAVEN_OPS_MAXIMUM_INL_H
#else
#define GRAVEN_OPS_MAXIMUM_INL_H
#endif

#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {

// For vectors of any type and width. A NaN in either gives one, though not the same bits.
template <class D>
HWY_INLINE hn::Vec<D> maximum_in(D d, hn::Vec<D> a, hn::Vec<D> b) {
  if constexpr (std::is_floating_point_v<hn::TFromD<D>>) {
    return hn::Or(at_least(a, b), hn::VecFromMask(d, hn::IsNaN(b)));
  } else {
    return hn::Max(a, b);
  }
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
