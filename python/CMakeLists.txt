# Leaves an importable package in build/python.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT nanobind_ROOT)
  message(STATUS "${Python_EXECUTABLE} has no nanobind, so the Python package is left out")
  return()
endif()
find_package(nanobind CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/graven)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
# From Python 3.12 on, one binary serves all versions.
nanobind_add_module(graven_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN graven ${sources})
target_link_libraries(graven_python PRIVATE graven_cli graven_training)
target_compile_definitions(graven_python PRIVATE GRAVEN_VERSION="${PROJECT_VERSION}")
set_target_properties(graven_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
install(TARGETS graven_python LIBRARY DESTINATION graven COMPONENT python EXCLUDE_FROM_ALL)

file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/graven graven/*.py* graven/py.typed
     graven/pytorch)
file(MAKE_DIRECTORY ${package})
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/graven/${module} ${package}/${module} SYMBOLIC)
endforeach()
