#include "dnn/cpu/simd/row_sums.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/simd/row_sums.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

template <class Factor>
void sum_rows(const float* const* rows, const Factor* factors, int64_t terms, float* out, int64_t count) {
  for_each_vector(count, [&](int64_t at, auto access) GRAVEN_INLINE_LAMBDA {
    Vector sum = splat(0);
    for (int64_t term = 0; term < terms; ++term) {
      if constexpr (std::is_pointer_v<Factor>) {
        sum = hn::MulAdd(access.load(rows[term] + at), access.load(factors[term] + at), sum);
      } else {
        sum = hn::MulAdd(access.load(rows[term] + at), splat(factors[term]), sum);
      }
    }
    access.store(sum, out + at);
  });
}

}  // namespace

RowSums find_row_sums() {
  return {sum_rows<float>, sum_rows<const float*>};
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_row_sums);

RowSums row_sums() {
  return HWY_DYNAMIC_DISPATCH(find_row_sums)();
}

}  // namespace graven::dnn::cpu::simd
#endif
