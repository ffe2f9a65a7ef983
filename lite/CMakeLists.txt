# Shared with the command line and Python.
add_library(graven_open STATIC open.cpp)
target_link_libraries(graven_open PUBLIC graven_serialization graven_runtime)
target_precompile_headers(graven_open REUSE_FROM graven_precompiled)

add_library(graven_lite SHARED lite.cpp)
add_library(graven::lite ALIAS graven_lite)
target_include_directories(graven_lite PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_definitions(graven_lite PRIVATE GRAVEN_VERSION="${PROJECT_VERSION}")
target_link_libraries(graven_lite PRIVATE graven_open)
target_link_options(graven_lite PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(graven_lite PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
