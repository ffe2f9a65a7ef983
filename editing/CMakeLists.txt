graven_library(editing USES graven_opr)
