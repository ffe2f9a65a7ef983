set(generated ${PROJECT_BINARY_DIR}/generated)
file(GLOB schemas CONFIGURE_DEPENDS *.fbs)

foreach(schema IN LISTS schemas)
  cmake_path(GET schema STEM name)
  # A header changes only with its own schema and those it includes, so that an edit rebuilds little.
  file(STRINGS ${schema} includes REGEX "^include ")
  list(TRANSFORM includes REPLACE "^include \"([^\"]*)\".*" "${CMAKE_CURRENT_SOURCE_DIR}/\\1")
  add_custom_command(
    OUTPUT ${generated}/schema/${name}.h
    COMMAND ${FLATC} --cpp --cpp-std c++17 --scoped-enums --gen-object-api --object-suffix Param
            --reflect-names --gen-name-strings --filename-suffix "" -o ${generated}/schema ${schema}
    DEPENDS ${schema} ${includes}
    VERBATIM)
  list(APPEND headers ${generated}/schema/${name}.h)
endforeach()

add_library(graven_schema INTERFACE ${headers})
target_include_directories(graven_schema INTERFACE ${PROJECT_SOURCE_DIR})
target_include_directories(graven_schema SYSTEM INTERFACE ${generated})
