include(CMakePackageConfigHelpers)

# The libraries of the tree as one archive, so that their division is no concern of a user's.
set(objects base dnn graph opr editing serialization runtime passes load_time_passes loader training importer compiler)
list(TRANSFORM objects REPLACE ".+" "$<TARGET_OBJECTS:graven_\\0>")
add_library(graven_archive STATIC ${objects})
set_target_properties(graven_archive PROPERTIES OUTPUT_NAME graven EXPORT_NAME graven LINKER_LANGUAGE CXX)
add_library(graven::graven ALIAS graven_archive)
target_include_directories(graven_archive INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/compiler/include>)
target_compile_features(graven_archive INTERFACE cxx_std_20)
target_link_libraries(graven_archive PUBLIC $<BUILD_INTERFACE:graven_schema> fmt::fmt Threads::Threads
  PRIVATE protobuf::libprotobuf-lite PkgConfig::hwy PkgConfig::xxhash ${CMAKE_DL_LIBS})

set(package_folder lib/cmake/graven)
install(TARGETS graven_program DESTINATION bin)
foreach(library lite lite_static archive)
  install(TARGETS graven_${library} EXPORT ${library} DESTINATION lib INCLUDES DESTINATION include)
  install(EXPORT ${library} NAMESPACE graven:: DESTINATION ${package_folder})
endforeach()
install(PROGRAMS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libgraven_cuda.so DESTINATION lib OPTIONAL)

install(DIRECTORY lite/include/graven DESTINATION include)
install(CODE "set(include_folders \"${PROJECT_SOURCE_DIR}\" \"${PROJECT_SOURCE_DIR}/compiler/include/graven\"
                                  \"${PROJECT_BINARY_DIR}/generated\")")
install(SCRIPT cmake/install_headers.cmake)

if(SKBUILD)
  foreach(component python python-cuda)
    install(CODE "execute_process(COMMAND [[${Python_EXECUTABLE}]] [[${PROJECT_SOURCE_DIR}/scripts/notices.py]]
                    ${component} [[${SKBUILD_METADATA_DIR}/licenses/third-party]] [[${GRAVEN_NVCC}]]
                    COMMAND_ERROR_IS_FATAL ANY)"
            COMPONENT ${component} EXCLUDE_FROM_ALL)
  endforeach()
endif()

write_basic_package_version_file(graven-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/graven-config.cmake ${PROJECT_BINARY_DIR}/graven-config-version.cmake DESTINATION ${package_folder})
foreach(name graven graven-lite)
  configure_file(cmake/${name}.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION lib/pkgconfig)
endforeach()
