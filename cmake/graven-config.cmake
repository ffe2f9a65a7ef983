# find_package(graven) gives graven::lite and graven::lite_static, which need nothing else. It also gives
# graven::graven if the development files of its libraries are there; COMPONENTS graven insists on that.
include(${CMAKE_CURRENT_LIST_DIR}/lite.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/lite_static.cmake)
set(graven_lite_FOUND TRUE)
set(graven_lite_static_FOUND TRUE)

get_property(graven_languages GLOBAL PROPERTY ENABLED_LANGUAGES)
if("CXX" IN_LIST graven_languages)
  foreach(graven_dependency Threads fmt Protobuf PkgConfig)
    find_package(${graven_dependency} QUIET)
  endforeach()
  if(PkgConfig_FOUND)
    pkg_check_modules(hwy QUIET IMPORTED_TARGET libhwy)
    pkg_check_modules(xxhash QUIET IMPORTED_TARGET libxxhash)
  endif()
endif()
if(fmt_FOUND AND Protobuf_FOUND AND hwy_FOUND AND xxhash_FOUND)
  include(${CMAKE_CURRENT_LIST_DIR}/archive.cmake)
  set(graven_graven_FOUND TRUE)
endif()

foreach(graven_component IN LISTS graven_FIND_COMPONENTS)
  if(graven_FIND_REQUIRED_${graven_component} AND NOT graven_${graven_component}_FOUND)
    set(graven_FOUND FALSE)
    string(CONCAT graven_NOT_FOUND_MESSAGE "There is no component '${graven_component}' here. 'lite' always is; "
           "'graven' needs C++ and the development files of fmt, FlatBuffers, Protobuf, Highway and xxHash.")
  endif()
endforeach()
