graven_library(opr USES graven_graph FOLDERS gradients)
