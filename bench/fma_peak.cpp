// Prints the GFLOP/s that one core reaches on independent fused multiply-adds.
#include <algorithm>
#include <chrono>
#include <cstdio>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/fma_peak.cpp"
#include <hwy/foreach_target.h>

#include "dnn/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graven::dnn::cpu::simd::HWY_NAMESPACE {

double measure_gigaflops() {
  constexpr int kChains = 12;
  constexpr int kSteps = 5'000'000;
  const auto start = std::chrono::steady_clock::now();
  volatile float seed = 0.37F;
  const Vector factor = splat(seed);
  Vector sums[kChains];
  GRAVEN_UNROLL
  for (Vector& sum : sums) sum = splat(seed);
  for (int i = 0; i < kSteps; ++i) {
    GRAVEN_UNROLL
    for (Vector& sum : sums) add_product(sum, factor, factor);
  }
  // Before any call, across which the sums could not stay in registers.
  GRAVEN_UNROLL
  for (Vector sum : sums) seed = sum_of_lanes(sum);
  const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
  return 2.0 * kLanes * kChains * kSteps / elapsed.count();
}

}  // namespace graven::dnn::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graven::dnn::cpu::simd {

HWY_EXPORT(measure_gigaflops);

double best_gigaflops() {
  double best = 0;
  for (int trial = 0; trial < 30; ++trial) best = std::max(best, HWY_DYNAMIC_DISPATCH(measure_gigaflops)());
  return best;
}

}  // namespace graven::dnn::cpu::simd

int main() {
  std::printf("%.1f\n", graven::dnn::cpu::simd::best_gigaflops());
}
#endif
