"""Compiles a model once, with no flag, and compares it with ONNX Runtime on several inputs."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

import graven
from harness import onnx_model


def compiled(model, device="cpu", **options):
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "m.onnx"), Path(folder, "m.gvn")
        source.write_bytes((onnx_model(model) if isinstance(model, str) else model).SerializeToString())
        graven.compile(source, output, **options)
        return graven.load(output, device=device, threads=2)


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def check(model, *feeds, device="cpu", opset=20):
    """Gives the compiled model. The first inputs run again at the end, on what the others have left."""
    model = onnx_model(model, opset) if isinstance(model, str) else model
    session = session_of(model)
    feeds = [{name: np.asarray(x) for name, x in each.items()} for each in feeds]
    for passes in (False, True):
        ours = compiled(model, device, passes=passes)
        for each in [*feeds, feeds[0]]:
            for actual, wanted in zip(ours.run(each).values(), session.run(None, each), strict=True):
                assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
                np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)
    return ours
