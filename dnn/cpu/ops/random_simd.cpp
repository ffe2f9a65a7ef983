// float32 random numbers, as dnn/portable/random.h defines them.
#include <numbers>

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/math/philox.h"
#include "schema/random.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dnn/cpu/ops/random_simd.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/vector-inl.h"

// It must follow highway.h.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {
namespace {

void box_muller(float* pairs) {
  Vector first;
  Vector second;
  hn::LoadInterleaved2(kFloats, pairs, first, second);
  const Vector radius = hn::Sqrt(splat(-2) * hn::Log(kFloats, splat(1) - first));
  const Vector angle = splat(2 * std::numbers::pi_v<float>) * second;
  hn::StoreInterleaved2(radius * hn::Cos(kFloats, angle), radius * hn::Sin(kFloats, angle), kFloats, pairs);
}

// The range begins with a block of the generator.
[[gnu::flatten]] void draw(const uint64_t* key, bool is_normal, Range range, float* y) {
  constexpr int64_t kBlocks = 64;
  for (int64_t done = range.begin; done < range.end; done += 4 * kBlocks) {
    float numbers[4 * kBlocks];
    for (int64_t block = 0; block < kBlocks; ++block) {  // The compiler vectorises this.
      const math::RandomBits bits = math::philox(key[0], done / 4 + block, key[1]);
      for (int index = 0; index < 4; ++index) numbers[4 * block + index] = bits.uniform_float(index);
    }
    for (int64_t at = 0; is_normal && at < 4 * kBlocks; at += 2 * kLanes) box_muller(numbers + at);
    std::copy_n(numbers, std::min(4 * kBlocks, range.end - done), y + done);
  }
}

}  // namespace

auto find_draw() {
  return &draw;
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu {
namespace simd {
namespace {

HWY_EXPORT(find_draw);

KernelPtr random(const Problem& problem) {
  constexpr int64_t kTaskNumbers = 4096;
  const auto& param = problem.param.as<schema::RandomParam>();
  if (param.dtype != DType::Float32) return nullptr;
  return make_kernel([is_normal = param.distribution == schema::Distribution::Normal,
                      count = problem.outputs[0].count(),
                      draw = HWY_DYNAMIC_DISPATCH(find_draw)()](const Call& call) {
    pool_of(call.stream).for_each(ceil_div(count, kTaskNumbers), [&](int64_t task, int) {
      const Range range{task * kTaskNumbers, std::min((task + 1) * kTaskNumbers, count)};
      draw(call.in<uint64_t>(0), is_normal, range, call.out<float>());
    });
  });
}

}  // namespace
}  // namespace simd

Algorithms random_algorithms() {
  return {{"Random", "vector", simd::random}};
}

}  // namespace graven::dnn::cpu
#endif
