graven_library(opr SMALL USES graven_graph FOLDERS gradients)
