graven_library(runtime USES graven_opr graven_dnn FOLDERS planning)
