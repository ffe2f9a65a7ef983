add_executable(fma_peak fma_peak.cpp)
target_link_libraries(fma_peak PRIVATE graven_schema PkgConfig::hwy)
graven_simd_sources(fma_peak.cpp)

add_executable(gpu_depthwise gpu_depthwise.cpp)
target_link_libraries(gpu_depthwise PRIVATE graven_runtime)
target_compile_options(gpu_depthwise PRIVATE -O0)
