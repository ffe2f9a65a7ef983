graven_library(base USES graven_schema fmt::fmt PkgConfig::xxhash Threads::Threads)
if(GRAVEN_SANITIZE)
  set_source_files_properties(memory.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_DEFINITIONS GRAVEN_SANITIZE)
endif()
# Hashing is hot.
set_source_files_properties(hash.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -O3)
