set(cpu_folders cpu cpu/simd cpu/loops cpu/gemm cpu/conv cpu/quantized cpu/attention cpu/ops cpu/fused)
graven_library(dnn USES graven_base FOLDERS portable loops reference ${cpu_folders})
target_link_libraries(graven_dnn PRIVATE PkgConfig::hwy ${CMAKE_DL_LIBS})

# Vector code is compiled once for each instruction set.
file(GLOB simd_sources CONFIGURE_DEPENDS cpu/simd/*.cpp cpu/*/*_simd.cpp)
graven_simd_sources(${simd_sources})

file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS cpu/*.cpp portable/host.cpp)
list(REMOVE_ITEM cpu_sources ${simd_sources})
# GCC crashes on a header that was precompiled at another level.
set_source_files_properties(${cpu_sources} PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(cpu/ops/pooling_gradient.cpp PROPERTIES COMPILE_OPTIONS -O3)

if(GRAVEN_SANITIZE)
  set_source_files_properties(${cpu_sources} PROPERTIES COMPILE_OPTIONS -O1)
endif()
if(GRAVEN_SANITIZE MATCHES fuzzer)
  # Tracing each comparison of an inner loop makes runs many times slower, and tells the fuzzer nothing.
  target_compile_options(graven_dnn PRIVATE -fno-sanitize-coverage=trace-cmp)
endif()

file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS cpu/*.cpp cpu/*.h)
graven_fingerprint(packer ${kernel_files})
file(GLOB shared_with_plugin CONFIGURE_DEPENDS ../base/*.h ../schema/*.fbs
     algorithm.h device.h fusion.h kernel_table.h memory_budget.h plugin.h)
graven_fingerprint(interface ${shared_with_plugin})
set_source_files_properties(fingerprints.cpp PROPERTIES COMPILE_DEFINITIONS
  "GRAVEN_PACKER_FINGERPRINT=\"${packer}\";GRAVEN_PLUGIN_INTERFACE=\"${PROJECT_VERSION} ${interface}\"")
