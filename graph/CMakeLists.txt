graven_library(graph USES graven_base)
