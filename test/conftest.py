import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would report each use over the network.
