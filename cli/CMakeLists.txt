# The program is a library plus main, so that the Python package can offer the same command.
graven_library(cli USES graven_compiler)
target_link_libraries(graven_cli PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
set_source_files_properties(arguments.cpp PROPERTIES
  COMPILE_DEFINITIONS GRAVEN_VERSION="${PROJECT_VERSION}" COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)

add_executable(graven_program program/main.cpp)
target_link_libraries(graven_program PRIVATE graven_cli)
set_target_properties(graven_program PROPERTIES OUTPUT_NAME graven)

# The page of `inspect --html`, as a string literal.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS viewer.html)
file(READ viewer.html viewer)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/cli/viewer.inc CONTENT "R\"page(@viewer@)page\"\n" @ONLY)
