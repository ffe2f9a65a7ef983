find_package(Catch2 REQUIRED)

# Tests take far longer to compile than to run.
add_compile_options(-O0)
set_source_files_properties(serialization/golden_test.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  COMPILE_DEFINITIONS GRAVEN_GOLDEN_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/golden")

add_library(graven_test_main OBJECT main.cpp)
target_link_libraries(graven_test_main PUBLIC Catch2::Catch2)

function(graven_test_program name)
  cmake_parse_arguments(arg "" "" "FILES;USES" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${arg_FILES})
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE graven_test_main ${arg_USES} PkgConfig::hwy)
  target_precompile_headers(${name} PRIVATE ${GRAVEN_COMMON_HEADERS} support/catch.h)
endfunction()

graven_test_program(graven_tests FILES */*.cpp USES graven_compiler graven_training graven_lite)
if(TARGET graven_loop_generator)
  target_sources(graven_tests PRIVATE cuda/generator/generator_test.cpp)
  target_link_libraries(graven_tests PRIVATE graven_loop_generator)
endif()
# The part that is worth a build of its own, for another processor or for ThreadSanitizer.
graven_test_program(graven_kernel_tests USES graven_loader graven_passes
  FILES dnn/*.cpp opr/table_test.cpp runtime/threads_test.cpp samples/*.cpp support/algorithms.cpp
        support/fixture.cpp support/gpu.cpp support/isolate.cpp support/samples.cpp)
set_target_properties(graven_kernel_tests PROPERTIES EXCLUDE_FROM_ALL ON)

add_test(NAME unit COMMAND graven_tests)
# A part of `unit` again, so that a machine without a GPU shows what it has skipped.
add_test(NAME gpu COMMAND graven_tests "[cuda]")
set_tests_properties(gpu PROPERTIES SKIP_REGULAR_EXPRESSION "there is no usable GPU")
