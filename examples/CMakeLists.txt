# This is also a project of its own, on an installed Graven:
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.25)
project(graven_examples LANGUAGES C CXX)
if(PROJECT_IS_TOP_LEVEL)
  find_package(graven REQUIRED COMPONENTS lite graven)
endif()

add_executable(digits digits/digits.c)
target_link_libraries(digits PRIVATE graven::lite)

add_executable(build_and_run build_and_run.cpp)
target_link_libraries(build_and_run PRIVATE graven::graven graven::lite)

foreach(name custom_operator custom_pass edit_graph)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE graven::graven)
endforeach()
