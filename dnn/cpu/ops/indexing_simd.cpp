#include "dnn/cpu/ops/indexing_simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/ops/indexing_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

template <class Index>
int64_t find_offsets([[maybe_unused]] const IndexLine& arguments) {
#if HWY_TARGET == HWY_SCALAR
  return 0;
#else
  constexpr auto d = kTag<int64_t>;
  constexpr int64_t kWidth = kLanesOf<int64_t>;
  const IndexLine line = arguments;
  const auto extent = hn::Set(d, line.extent);
  const auto last = hn::Set(d, int64_t{line.extent} - 1);
  const auto stride = hn::Set(kTag<uint32_t>, line.stride);
  HWY_ALIGN int64_t starts[kWidth];
  for (int64_t lane = 0; lane < kWidth; ++lane) starts[lane] = line.start + lane * line.step;
  auto start = hn::Load(d, starts);
  auto signs = hn::Zero(d);
  int64_t done = 0;
  for (; done + kWidth <= line.count; done += kWidth) {
    const auto stored = hn::LoadU(hn::Rebind<Index, hn::ScalableTag<int64_t> >(),
                                  static_cast<const Index*>(line.indices) + done);
    VectorOf<int64_t> given;
    if constexpr (std::is_same_v<Index, int64_t>) {
      given = stored;
    } else {
      given = hn::PromoteTo(d, stored);
    }
    const auto index = given + hn::And(hn::BroadcastSignBit(given), extent);
    signs = hn::Or(signs, hn::Or(index, last - index));
    const auto distance = hn::MulEven(hn::BitCast(kTag<uint32_t>, index), stride);
    hn::StoreU(start + hn::BitCast(d, distance), d, line.offsets + done);
    start = start + hn::Set(d, kWidth * line.step);
  }
  return hn::AllFalse(d, signs < hn::Zero(d)) ? done : 0;
#endif
}

}  // namespace

FindOffsets choose_find_offsets(bool are_wide) {
  return are_wide ? find_offsets<int64_t> : find_offsets<int32_t>;
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(choose_find_offsets);

FindOffsets find_offsets_function(bool are_wide) {
  return HWY_DYNAMIC_DISPATCH(choose_find_offsets)(are_wide);
}

}  // namespace graven::dnn::cpu::simd
#endif
