graven_library(serialization SMALL USES graven_opr)
