# libFuzzer targets, which need Clang and GRAVEN_SANITIZE=fuzzer-no-link.
add_library(graven_fuzz_support OBJECT EXCLUDE_FROM_ALL exercise.cpp ../test/support/checksums.cpp)
target_link_libraries(graven_fuzz_support PUBLIC graven_compiler protobuf::libprotobuf-lite)

foreach(format gvn npy onnx)
  add_executable(fuzz_${format} EXCLUDE_FROM_ALL ${format}.cpp)
  target_link_libraries(fuzz_${format} PRIVATE graven_fuzz_support)
  target_link_options(fuzz_${format} PRIVATE -fsanitize=fuzzer)
endforeach()
