graven_library(dnn USES graven_base FOLDERS portable reference cpu cpu/simd)
target_link_libraries(graven_dnn PRIVATE PkgConfig::hwy)

file(GLOB cpu_sources CONFIGURE_DEPENDS cpu/*.cpp portable/host.cpp)
# GCC crashes on a header that was precompiled at another level.
set_source_files_properties(${cpu_sources} PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)

# Only -O3 keeps a register tile in registers. The kernels need vectors of a fixed size, which rules out
# SVE; below AVX2 the portable target serves. Sanitizer builds are slow to compile, and keep one target.
set(disabled "HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128")
if(GRAVEN_SANITIZE)
  string(APPEND disabled "|HWY_AVX3")
endif()
file(GLOB simd_sources CONFIGURE_DEPENDS cpu/simd/*.cpp)
set_source_files_properties(${simd_sources} PROPERTIES
  COMPILE_OPTIONS "-O3;-ffp-contract=off"
  COMPILE_DEFINITIONS "HWY_DISABLED_TARGETS=(${disabled})"
  SKIP_PRECOMPILE_HEADERS ON)
