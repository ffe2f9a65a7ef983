# The passes that depend on the device, and so run when a file is loaded. A deployed program links these alone.
graven_library(load_time_passes SMALL USES graven_runtime)
