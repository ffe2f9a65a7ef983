# Stops with the one command that installs every system package, since pip cannot do that.
function(graven_stop_for_missing)
  file(STRINGS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../scripts/requirements/debian.txt packages REGEX "^[^#]")
  list(JOIN packages " " packages)
  list(JOIN ARGN ", " missing)
  message(FATAL_ERROR "Graven cannot be built without ${missing}. On Debian or Ubuntu, this installs all that it needs:\n"
                      "  sudo apt-get install ${packages}\n")
endfunction()

# Without a compiler, project() would stop first. A build by pip names Python's own in CXX, even if it is absent.
if(NOT CMAKE_CXX_COMPILER AND NOT CMAKE_TOOLCHAIN_FILE AND NOT DEFINED ENV{CMAKE_TOOLCHAIN_FILE})
  block()
    set(candidates c++ g++ clang++)
    if(NOT "$ENV{CXX}" STREQUAL "")
      separate_arguments(words UNIX_COMMAND "$ENV{CXX}")
      list(GET words 0 candidates)
    endif()
    find_program(compiler NAMES ${candidates} NO_CACHE)
    if(NOT compiler)
      list(GET candidates 0 name)
      graven_stop_for_missing("the C++ compiler ${name}")
    endif()
  endblock()
endif()
