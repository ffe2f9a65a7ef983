# Headers that nearly every file reads, compiled once.
set(GRAVEN_COMMON_HEADERS
    <algorithm> <array> <cmath> <functional> <map> <memory> <mutex> <numeric> <optional> <span> <string>
    <unordered_map> <vector> <flatbuffers/flatbuffers.h> <fmt/core.h>)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/empty.cpp CONTENT "")
foreach(target graven_precompiled graven_precompiled_small)
  add_library(${target} OBJECT ${PROJECT_BINARY_DIR}/generated/empty.cpp)
  target_link_libraries(${target} PRIVATE fmt::fmt)
  target_precompile_headers(${target} PRIVATE ${GRAVEN_COMMON_HEADERS})
endforeach()
set(GRAVEN_SMALL_OPTION $<$<CONFIG:Release>:-Os>)
target_compile_options(graven_precompiled_small PRIVATE ${GRAVEN_SMALL_OPTION})

# graven_library(NAME [SMALL] USES target... [FOLDERS folder...])
# A static library graven_NAME of every .cpp file in this folder and in FOLDERS. SMALL builds it for size, which
# suits a part of lite that has no inner loops.
function(graven_library name)
  cmake_parse_arguments(arg "SMALL" "" "USES;FOLDERS" ${ARGN})
  list(TRANSFORM arg_FOLDERS APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp ${arg_FOLDERS})
  add_library(graven_${name} STATIC ${sources})
  target_link_libraries(graven_${name} PUBLIC ${arg_USES})
  if(arg_SMALL)
    target_compile_options(graven_${name} PRIVATE ${GRAVEN_SMALL_OPTION})
    target_precompile_headers(graven_${name} REUSE_FROM graven_precompiled_small)
  else()
    target_precompile_headers(graven_${name} REUSE_FROM graven_precompiled)
  endif()
endfunction()

# Highway's names for the instruction sets of x86-64, from the least on.
set(GRAVEN_TARGET_portable HWY_BASELINE_SCALAR)
set(GRAVEN_TARGET_avx2 HWY_AVX2)
set(GRAVEN_TARGET_avx512 HWY_AVX3)
foreach(name IN LISTS GRAVEN_INSTRUCTION_SETS)
  if(NOT GRAVEN_TARGET_${name} OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    message(FATAL_ERROR "Cannot choose the instruction set '${name}'; x86-64 has portable, avx2 and avx512.")
  endif()
endforeach()
foreach(name portable avx2 avx512)
  if(name IN_LIST GRAVEN_INSTRUCTION_SETS AND NOT GRAVEN_LEAST_TARGET)
    set(GRAVEN_LEAST_TARGET ${GRAVEN_TARGET_${name}})
    add_compile_definitions(HWY_BASELINE_TARGETS=${GRAVEN_LEAST_TARGET})
  elseif(GRAVEN_LEAST_TARGET AND NOT name IN_LIST GRAVEN_INSTRUCTION_SETS)
    string(APPEND GRAVEN_SKIPPED_TARGETS "|${GRAVEN_TARGET_${name}}")
  endif()
endforeach()

# Only -O3 keeps a register tile in registers. The kernels need vectors of a fixed size, which rules out SVE; below
# AVX2 the portable target serves. Sanitizers make the unrolled loops slow to compile, so such a build keeps one
# vector target, and checks only addresses and threads here.
function(graven_simd_sources)
  set(disabled "HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128${GRAVEN_SKIPPED_TARGETS}")
  set(level -O3)
  if(GRAVEN_PARTS)
    list(APPEND level -fno-lto)
  endif()
  if(GRAVEN_SANITIZE)
    string(APPEND disabled "|HWY_AVX3")
    set(level -O1 -fno-sanitize=undefined)
    if(GRAVEN_SANITIZE MATCHES fuzzer)
      list(APPEND level -fno-sanitize=fuzzer-no-link)
    endif()
  endif()
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
    # Highway's NEON target asks for this by pragma, which GCC does not apply to implicit constructors.
    set(architecture -march=armv8-a+crypto)
  endif()
  set_source_files_properties(${ARGN} PROPERTIES
    COMPILE_OPTIONS "${level};-ffp-contract=off;${architecture}"
    COMPILE_DEFINITIONS "HWY_DISABLED_TARGETS=(${disabled})"
    SKIP_PRECOMPILE_HEADERS ON)
endfunction()

# graven_fingerprint(RESULT file...)
# A hash of the version and the files. An edit to one of them configures again.
function(graven_fingerprint result)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  set(fingerprint ${PROJECT_VERSION})
  foreach(path IN LISTS ARGN)
    file(SHA1 ${path} hash)
    string(SHA1 fingerprint ${fingerprint}${hash})
  endforeach()
  string(SUBSTRING ${fingerprint} 0 16 fingerprint)
  set(${result} ${fingerprint} PARENT_SCOPE)
endfunction()
