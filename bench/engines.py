"""Graven and its CPU peers behind one interface. Each gets the same fixed shapes, in float32."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from models import Feeds
from numpy.typing import NDArray

if TYPE_CHECKING:
    from onnxruntime import SessionOptions

Run = Callable[[], NDArray[Any]]


def open_graven(path: Path, feeds: Feeds, threads: int) -> Run:
    import graven

    model = graven.load(path, threads=threads)
    return lambda: next(iter(model.run(feeds).values()))


def onnxruntime_options(threads: int) -> "SessionOptions":
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its threads spin within a run as usual, but not into the next engine's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def open_onnxruntime(path: Path, feeds: Feeds, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime_options(threads)
    shape = next(iter(feeds.values())).shape
    for symbol, extent in {"batch": shape[0], "batch_size": shape[0], "sequence_length": shape[1]}.items():
        options.add_free_dimension_override_by_name(symbol, extent)
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)[0]


def open_openvino(path: Path, feeds: Feeds, threads: int) -> Run:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: value.shape for name, value in feeds.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(feeds, share_inputs=True, share_outputs=True)[0]


ENGINES = {"graven": open_graven, "onnxruntime": open_onnxruntime, "openvino": open_openvino}


def version(engine: str) -> str:
    return str(importlib.import_module(engine).__version__).split("-")[0]
