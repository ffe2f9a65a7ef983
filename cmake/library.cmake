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
