graven_library(base USES graven_schema fmt::fmt PkgConfig::xxhash Threads::Threads)
target_link_libraries(graven_base PRIVATE spdlog::spdlog)
# spdlog's definitions change how fmt is compiled, and hashing is hot.
set_source_files_properties(log.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
if(GRAVEN_SANITIZE)
  set_source_files_properties(memory.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_DEFINITIONS GRAVEN_SANITIZE)
endif()
set_source_files_properties(hash.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -O3)
