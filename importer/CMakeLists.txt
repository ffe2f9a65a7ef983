# The distribution's onnx.proto is too old, so it comes from the pinned onnx package. A namespace of our own
# keeps it apart from any other copy in the same process.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('onnx').submodule_search_locations[0])"
  OUTPUT_VARIABLE onnx_package OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "${Python_EXECUTABLE} has no onnx package; run scripts/setup")
endif()
set(generated ${PROJECT_BINARY_DIR}/generated/importer)
file(READ ${onnx_package}/onnx-ml.proto proto)
string(REPLACE "package onnx;" "package graven.onnx_proto;" proto "${proto}")
file(CONFIGURE OUTPUT ${generated}/graven_onnx.proto CONTENT "${proto}" @ONLY)
# So that a refusal can tell an operator that Graven lacks from one that does not exist.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import onnx.defs as d; print(*sorted('\"%s\",' % f'{s.domain}.{s.name}'.lstrip('.') for s in d.get_all_schemas()))"
  OUTPUT_VARIABLE operators COMMAND_ERROR_IS_FATAL ANY)
file(CONFIGURE OUTPUT ${generated}/standard_operators.inc CONTENT "${operators}" @ONLY)
add_custom_command(
  OUTPUT ${generated}/graven_onnx.pb.cc ${generated}/graven_onnx.pb.h
  COMMAND protobuf::protoc --cpp_out=lite:${generated} -I${generated} graven_onnx.proto
  DEPENDS ${generated}/graven_onnx.proto
  VERBATIM)

graven_library(importer USES graven_editing graven_runtime FOLDERS converters converters/microsoft converters/ml)
target_sources(graven_importer PRIVATE ${generated}/graven_onnx.pb.cc)
target_link_libraries(graven_importer PRIVATE protobuf::libprotobuf-lite nlohmann_json::nlohmann_json)
set_source_files_properties(${generated}/graven_onnx.pb.cc PROPERTIES COMPILE_OPTIONS -w)
