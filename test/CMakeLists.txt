find_package(Catch2 REQUIRED)

add_library(graven_test_main OBJECT main.cpp)
target_link_libraries(graven_test_main PUBLIC Catch2::Catch2)

file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
add_executable(graven_tests ${sources})
target_link_libraries(graven_tests PRIVATE graven_test_main graven_compiler graven_training graven_lite PkgConfig::hwy)
target_precompile_headers(graven_tests PRIVATE ${GRAVEN_COMMON_HEADERS} support/catch.h)
# Tests take far longer to compile than to run.
target_compile_options(graven_test_main PRIVATE -O0)
target_compile_options(graven_tests PRIVATE -O0)

add_test(NAME unit COMMAND graven_tests)
# A part of `unit` again, so that a machine without a GPU shows what it has skipped.
add_test(NAME gpu COMMAND graven_tests "[cuda]")
set_tests_properties(gpu PROPERTIES SKIP_REGULAR_EXPRESSION "there is no usable GPU")
