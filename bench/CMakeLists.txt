add_executable(fma_peak fma_peak.cpp)
target_link_libraries(fma_peak PRIVATE graven_schema PkgConfig::hwy)
graven_simd_sources(fma_peak.cpp)
