set(cpu_folders cpu cpu/simd cpu/loops cpu/gemm cpu/conv cpu/quantized cpu/narrow cpu/attention cpu/ops cpu/fused)
graven_library(dnn USES graven_base FOLDERS portable loops reference ${cpu_folders})
target_link_libraries(graven_dnn PRIVATE PkgConfig::hwy ${CMAKE_DL_LIBS})

# Vector code is compiled once for each instruction set.
file(GLOB simd_sources CONFIGURE_DEPENDS cpu/simd/*.cpp cpu/*/*_simd.cpp)
graven_simd_sources(${simd_sources})
if(NOT GRAVEN_SANITIZE)
  # Their loops are unrolled by pragma, and -O3 would only double their size.
  set_property(SOURCE cpu/attention/online_softmax_simd.cpp cpu/gemm/unpacked_simd.cpp cpu/quantized/quantize_simd.cpp
    cpu/loops/formulas_simd.cpp cpu/loops/row_reduction_simd.cpp cpu/narrow/float_simd.cpp cpu/narrow/integer_simd.cpp
    APPEND PROPERTY COMPILE_OPTIONS -O2)
endif()
# The compiler vectorises these, which it may do only if nothing looks at errno or the exception flags.
set_property(SOURCE cpu/loops/arithmetic_simd.cpp cpu/loops/conversion_simd.cpp
             APPEND PROPERTY COMPILE_OPTIONS -fno-trapping-math -fno-math-errno)

file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS cpu/*.cpp loops/*.cpp portable/host.cpp)
list(REMOVE_ITEM cpu_sources ${simd_sources})
# GCC crashes on a header that was precompiled at another level.
set_source_files_properties(${cpu_sources} PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(cpu/ops/pooling_gradient.cpp cpu/ops/windows.cpp PROPERTIES COMPILE_OPTIONS -O3)
# These leave their inner loops to other files, and are built for size.
set_source_files_properties(cpu/fused/planar_pooling.cpp cpu/fused/shared_indices.cpp cpu/ops/image_sampler.cpp
  cpu/ops/indexing.cpp cpu/ops/resize.cpp cpu/ops/roi_align.cpp cpu/fused/col2im.cpp cpu/fused/narrow_keys.cpp
  cpu/loops/tile_program.cpp cpu/loops/tiling.cpp loops/lowering.cpp loops/shortcuts.cpp PROPERTIES COMPILE_OPTIONS -Os)

if(GRAVEN_PARTS)
  set_source_files_properties(${cpu_sources} PROPERTIES COMPILE_OPTIONS -Os)
endif()
if(GRAVEN_SANITIZE)
  set_source_files_properties(${cpu_sources} PROPERTIES COMPILE_OPTIONS -O1)
else()
  # These are unrolled by hand, and -O3 would only make more copies of their loops.
  set_property(SOURCE cpu/ops/blend_simd.cpp cpu/ops/pooling_simd.cpp cpu/ops/selection_simd.cpp
               APPEND PROPERTY COMPILE_OPTIONS -O2)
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
