# Runs on installing. Copies graven.h and what it includes to include/graven/, and makes their includes say so:
# "graph/graph.h" could otherwise meet a user's own folder.
cmake_policy(VERSION 3.25)
set(pending graven.h)
set(done)
while(pending)
  list(POP_BACK pending header)
  if(header IN_LIST done)
    continue()
  endif()
  list(APPEND done ${header})
  foreach(folder IN LISTS include_folders)
    if(EXISTS ${folder}/${header})
      file(READ ${folder}/${header} text)
    endif()
  endforeach()

  # The generated headers include each other by their bare names, and FlatBuffers in quotes.
  string(REGEX REPLACE "#include \"(flatbuffers/[^\"]+)\"" "#include <\\1>" text "${text}")
  string(REGEX REPLACE "#include \"([^\"/]+)\"" "#include \"schema/\\1\"" text "${text}")
  string(REGEX MATCHALL "#include \"[^\"]+" included "${text}")
  list(TRANSFORM included REPLACE "#include \"" "")
  list(APPEND pending ${included})

  string(REPLACE "#include \"" "#include \"graven/" text "${text}")
  file(WRITE $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/include/graven/${header} "${text}")
  list(APPEND CMAKE_INSTALL_MANIFEST_FILES ${CMAKE_INSTALL_PREFIX}/include/graven/${header})
endwhile()
