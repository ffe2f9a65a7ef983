# Headers that nearly every file reads, compiled once.
set(GRAVEN_COMMON_HEADERS
    <algorithm> <array> <cmath> <functional> <map> <memory> <mutex> <numeric> <optional> <span> <string>
    <unordered_map> <vector> <flatbuffers/flatbuffers.h> <fmt/core.h>)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/empty.cpp CONTENT "")
add_library(graven_precompiled OBJECT ${PROJECT_BINARY_DIR}/generated/empty.cpp)
target_link_libraries(graven_precompiled PRIVATE fmt::fmt)
target_precompile_headers(graven_precompiled PRIVATE ${GRAVEN_COMMON_HEADERS})

# graven_library(NAME USES target... [FOLDERS folder...])
# A static library graven_NAME of every .cpp file in this folder and in FOLDERS.
function(graven_library name)
  cmake_parse_arguments(arg "" "" "USES;FOLDERS" ${ARGN})
  list(TRANSFORM arg_FOLDERS APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp ${arg_FOLDERS})
  add_library(graven_${name} STATIC ${sources})
  target_link_libraries(graven_${name} PUBLIC ${arg_USES})
  target_precompile_headers(graven_${name} REUSE_FROM graven_precompiled)
endfunction()

# Only -O3 keeps a register tile in registers. The kernels need vectors of a fixed size, which rules out SVE; below
# AVX2 the portable target serves. Sanitizer builds are slow to compile, and keep one vector target.
function(graven_simd_sources)
  set(disabled "HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128")
  if(GRAVEN_SANITIZE)
    string(APPEND disabled "|HWY_AVX3")
  endif()
  set_source_files_properties(${ARGN} PROPERTIES
    COMPILE_OPTIONS "-O3;-ffp-contract=off"
    COMPILE_DEFINITIONS "HWY_DISABLED_TARGETS=(${disabled})"
    SKIP_PRECOMPILE_HEADERS ON)
endfunction()
