// What Highway's dispatch asks of its compiled library, which is then not needed at run time. Unlike that
// library it does not ask for AES, which no kernel uses and some processors lack. The definitions are weak,
// so that a program may link its own Highway too.
#include <hwy/targets.h>

#include <atomic>

#include "dnn/cpu/table.h"

namespace {

std::atomic<int64_t> forced_targets = 0;

int64_t vector_targets() {
#if HWY_ARCH_X86
  __builtin_cpu_init();
  const bool has_avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  return has_avx2 ? HWY_AVX2 | (has_avx512 ? HWY_AVX3 : 0) : 0;
#elif HWY_ARCH_ARM_A64
  return HWY_NEON;
#else
  return 0;
#endif
}

}  // namespace

void graven::dnn::cpu::require_instruction_set() {
  require((HWY_BASELINE_TARGETS & (vector_targets() | HWY_BASELINE_SCALAR)) != 0,
          "this runtime was built for {}, which this processor lacks", hwy::TargetName(HWY_STATIC_TARGET));
}

namespace hwy {

[[gnu::weak]] ChosenTarget& GetChosenTarget() {
  static ChosenTarget chosen;
  return chosen;
}

[[gnu::weak]] int64_t SupportedTargets() {
  const int64_t forced = forced_targets;
  return forced != 0 ? forced : vector_targets() | HWY_BASELINE_SCALAR;
}

[[gnu::weak]] void SetSupportedTargetsForTest(int64_t targets) {
  forced_targets = targets;
  GetChosenTarget().DeInit();
}

}  // namespace hwy
