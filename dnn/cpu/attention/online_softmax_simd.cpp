#include "dnn/cpu/attention/online_softmax_simd.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/attention/online_softmax_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

// The largest of a row's logits, which may drop a NaN. Its last vector is filled up with minus infinity.
template <bool kStores, class Logit>
HWY_INLINE float largest_logit(float* row, int64_t count, Logit logit) {
  return hn::GetLane(largest_term(count, [&]<class Access>(int64_t i, Access access) GRAVEN_INLINE_LAMBDA {
    const Vector value = access.or_else(logit(Whole().load(row + i), i, access), -INFINITY);
    if (kStores || !std::is_same_v<Access, Whole>) Whole().store(value, row + i);
    return value;
  }));
}

// It gives a weight of exactly 0.
constexpr float kLeastExponent = kIsAvx512 ? -200 : -127;

// exp((x - largest) * scale), which is NaN for a NaN.
HWY_INLINE Vector weight_of(Vector x, Vector largest, Vector scale_in_bits) {
  const auto [near_one, whole] =
      exp2_in_range(at_least((x - largest) * scale_in_bits, splat(kLeastExponent)));
  return near_one * whole;
}

HWY_INLINE Vector weigh_row(float* row, int64_t count, Vector largest, Vector scale_in_bits) {
  constexpr int kTogether = 4;
  Vector total = splat(0);
  int64_t i = 0;
  const auto take = [&]<int kVectors>() GRAVEN_INLINE_LAMBDA {
    for (; i + (kVectors - 1) * kLanes < count; i += kVectors * kLanes) {
      Vector weights[kVectors];
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v)
        weights[v] = weight_of(Whole().load(row + i + v * kLanes), largest, scale_in_bits);
      GRAVEN_UNROLL
      for (int v = 0; v < kVectors; ++v) Whole().store(weights[v], row + i + v * kLanes);
      GRAVEN_UNROLL
      for (int v = 1; v < kVectors; ++v) weights[0] += weights[v];
      total += weights[0];
    }
  };
  take.template operator()<kTogether>();
  take.template operator()<1>();
  return total;
}

// Each step is taken for all rows before the next, since within one row it would wait for the last.
void weigh(const ScoreBlock& arguments, std::span<Query> queries) {
  const ScoreBlock block = arguments;
  const auto visible_to = [&](const Query& query) {
    return std::clamp<int64_t>(query.visible_keys - block.first_key, 0, block.keys);
  };
  const bool is_scaled_late = scales_late(queries[0].bias != nullptr, block.scale);
  const Vector scale_in_bits = splat(is_scaled_late ? block.scale * kLog2OfE : kLog2OfE);

  float* row = block.scores;
  for (Query& query : queries) {
    const bool is_per_key = query.bias != nullptr && block.bias_stride != 0;
    const Vector shared = splat(query.bias != nullptr ? *query.bias : 0);
    const float* bias = is_per_key ? query.bias + block.first_key : nullptr;
    const auto as_it_is = [](Vector score, int64_t, auto) GRAVEN_INLINE_LAMBDA { return score; };
    const auto biased = [&](Vector score, int64_t i, auto access) GRAVEN_INLINE_LAMBDA {
      const Vector shift = is_per_key ? access.load(bias + i) : shared;
      return hn::IfThenElse(shift <= splat(block.masking_bias), shift,
                            hn::MulAdd(score, splat(block.scale), shift));
    };
    const float largest = is_scaled_late ? largest_logit<false>(row, visible_to(query), as_it_is)
                                         : largest_logit<true>(row, visible_to(query), biased);
    query.kept = query.largest;  // For now.
    query.largest = std::max(query.largest, largest);
    row += block.stride;
  }

  row = block.scores;
  for (Query& query : queries) {
    const int64_t visible = visible_to(query);
    const Vector largest = splat(query.largest == -INFINITY ? 0 : query.largest);
    const float total = sum_of_lanes(weigh_row(row, visible, largest, scale_in_bits));
    query.kept = block.first_key == 0 ? 0 : hn::GetLane(weight_of(splat(query.kept), largest, scale_in_bits));
    query.total = query.total * query.kept + total;
    for (int64_t i = (visible + kLanes - 1) / kLanes * kLanes; i < block.keys; i += kLanes)
      Whole().store(splat(0), row + i);
    row += block.stride;
  }
}

void accumulate(const float* values, int64_t size, std::span<const Query> queries, bool is_first,
                bool is_last) {
  for (const Query& query : queries) {
    const Vector kept = splat(query.kept), factor = splat(is_last ? 1 / query.total : 1);
    for_each_vector(size, [&, out = query.out](int64_t i, auto access) GRAVEN_INLINE_LAMBDA {
      const Vector value = access.load(values + i);
      access.store((is_first ? value : hn::MulAdd(access.load(out + i), kept, value)) * factor, out + i);
    });
    values += size;
  }
}

void add_scaled(const float* values, float factor, float* sums, int64_t size) {
  for_each_vector(size, [&](int64_t i, auto access) GRAVEN_INLINE_LAMBDA {
    access.store(hn::MulAdd(access.load(values + i), splat(factor), access.load(sums + i)), sums + i);
  });
}

}  // namespace

const OnlineSoftmaxKernels* find_online_softmax_kernels() {
  static constexpr OnlineSoftmaxKernels kKernels{weigh, accumulate, add_scaled};
  return &kKernels;
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(find_online_softmax_kernels);

const OnlineSoftmaxKernels& online_softmax_kernels() {
  return *HWY_DYNAMIC_DISPATCH(find_online_softmax_kernels)();
}

}  // namespace graven::dnn::cpu::simd
#endif
