if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_OPTIMIZE_DEPENDENCIES ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Only kernels are hot, and they ask for more themselves. The rest builds faster and smaller at -O1.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")

set(warnings -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)
if(GRAVEN_WERROR)
  list(APPEND warnings -Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${warnings};-ffunction-sections;-fdata-sections>")
add_link_options(LINKER:--gc-sections LINKER:--as-needed)

if(GRAVEN_PARTS)
  # Everything but the vector code is built for size, and as a whole. Only what can throw gets unwind tables.
  set(CMAKE_CXX_FLAGS_RELEASE "-Os -flto -fno-asynchronous-unwind-tables -fno-dwarf2-cfi-asm -DNDEBUG")
  add_compile_definitions(GRAVEN_PARTS="${GRAVEN_PARTS}")
endif()

if(GRAVEN_SANITIZE)
  # Hidden symbols give each library its own copy of a type, which the vptr check takes for a wrong type.
  set(sanitizer_flags -fno-sanitize=vptr -fno-sanitize-recover=all -g1)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-fsanitize=${GRAVEN_SANITIZE};${sanitizer_flags}>")
  add_link_options(-fsanitize=${GRAVEN_SANITIZE})
endif()

find_program(CCACHE ccache)
if(CCACHE)
  # The base directory lets checkouts share a cache; the sloppiness admits precompiled headers.
  set(launcher ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${CCACHE})
  set(CMAKE_CXX_COMPILER_LAUNCHER ${launcher})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${launcher})
endif()
