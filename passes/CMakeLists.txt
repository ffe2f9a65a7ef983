graven_library(passes USES graven_opr graven_runtime)
