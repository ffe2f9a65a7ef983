graven_library(dnn USES graven_base FOLDERS portable reference cpu cpu/simd)
target_link_libraries(graven_dnn PRIVATE PkgConfig::hwy ${CMAKE_DL_LIBS})
set_source_files_properties(plugin.cpp PROPERTIES COMPILE_DEFINITIONS GRAVEN_VERSION="${PROJECT_VERSION}")

file(GLOB cpu_sources CONFIGURE_DEPENDS cpu/*.cpp portable/host.cpp)
# GCC crashes on a header that was precompiled at another level.
set_source_files_properties(${cpu_sources} PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)

file(GLOB simd_sources CONFIGURE_DEPENDS cpu/simd/*.cpp)
graven_simd_sources(${simd_sources})
