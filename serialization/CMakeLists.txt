graven_library(serialization USES graven_opr)
