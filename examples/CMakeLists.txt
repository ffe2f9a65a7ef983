add_executable(digits digits/digits.c)
target_link_libraries(digits PRIVATE graven::lite)

add_executable(build_and_run build_and_run.cpp)
target_link_libraries(build_and_run PRIVATE graven::lite graven_passes graven_serialization)
