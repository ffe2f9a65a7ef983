graven_library(dnn USES graven_base FOLDERS portable reference cpu cpu/simd)
target_link_libraries(graven_dnn PRIVATE PkgConfig::hwy ${CMAKE_DL_LIBS})
set_source_files_properties(plugin.cpp PROPERTIES COMPILE_DEFINITIONS GRAVEN_VERSION="${PROJECT_VERSION}")

file(GLOB cpu_sources CONFIGURE_DEPENDS cpu/*.cpp portable/host.cpp)
# GCC crashes on a header that was precompiled at another level.
set_source_files_properties(${cpu_sources} PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)

set_source_files_properties(cpu/pooling_gradient.cpp PROPERTIES COMPILE_OPTIONS -O3)

file(GLOB simd_sources CONFIGURE_DEPENDS cpu/simd/*.cpp)
graven_simd_sources(${simd_sources})

file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS cpu/*.cpp cpu/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernel_files})
set(fingerprint ${PROJECT_VERSION})
foreach(path IN LISTS kernel_files)
  file(SHA1 ${path} hash)
  string(SHA1 fingerprint ${fingerprint}${hash})
endforeach()
set_source_files_properties(packer_fingerprint.cpp PROPERTIES COMPILE_DEFINITIONS GRAVEN_PACKER_FINGERPRINT="${fingerprint}")
