graven_library(training USES graven_editing)
