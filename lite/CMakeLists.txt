add_library(graven_lite_api OBJECT lite.cpp formatting.cpp)
target_include_directories(graven_lite_api PRIVATE include)
target_compile_definitions(graven_lite_api PRIVATE GRAVEN_VERSION="${PROJECT_VERSION}")
target_link_libraries(graven_lite_api PRIVATE graven_loader)
set_source_files_properties(formatting.cpp PROPERTIES COMPILE_OPTIONS -Os)
if(GRAVEN_PARTS)
  set_source_files_properties(formatting.cpp PROPERTIES
    COMPILE_DEFINITIONS "FMT_USE_LONG_DOUBLE=0;FMT_STATIC_THOUSANDS_SEPARATOR=','")
  # Most of what is optimised here can throw, and the assembler writes the shorter unwind tables.
  add_link_options(-flto-partition=one -fdwarf2-cfi-asm LINKER:-z,noseparate-code)
endif()

add_library(graven_lite SHARED $<TARGET_OBJECTS:graven_lite_api>)
target_link_libraries(graven_lite PRIVATE graven_loader)
target_link_options(graven_lite PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# A relocation takes one bit in this form, and 24 bytes otherwise.
include(CheckSourceCompiles)
block(PROPAGATE GRAVEN_PACKS_RELOCATIONS)
  set(CMAKE_REQUIRED_LINK_OPTIONS LINKER:-z,pack-relative-relocs,--fatal-warnings)
  check_source_compiles(CXX "#include <features.h>\nstatic_assert(__GLIBC_PREREQ(2, 36));\nint main() {}"
                        GRAVEN_PACKS_RELOCATIONS)
endblock()
if(GRAVEN_PACKS_RELOCATIONS)
  target_link_options(graven_lite PRIVATE LINKER:-z,pack-relative-relocs)
endif()
set_target_properties(graven_lite PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

set(objects base dnn graph opr serialization runtime load_time_passes loader lite_api)
list(TRANSFORM objects REPLACE ".+" "$<TARGET_OBJECTS:graven_\\0>")
add_library(graven_lite_static STATIC ${objects})
target_link_libraries(graven_lite_static INTERFACE stdc++ m -pthread ${CMAKE_DL_LIBS})
set_target_properties(graven_lite_static PROPERTIES OUTPUT_NAME graven_lite LINKER_LANGUAGE CXX)

foreach(library lite lite_static)
  add_library(graven::${library} ALIAS graven_${library})
  target_include_directories(graven_${library} INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  set_target_properties(graven_${library} PROPERTIES EXPORT_NAME ${library})
endforeach()
