graven_library(compiler USES graven_loader graven_importer graven_passes graven_serialization graven_runtime)
if(NOT GRAVEN_SANITIZE)
  # Its search is vectorised. Without contraction, every processor writes the same file.
  set_source_files_properties(round_weights.cpp PROPERTIES
    COMPILE_OPTIONS "-O3;-fno-trapping-math;-ffp-contract=off" SKIP_PRECOMPILE_HEADERS ON)
endif()
