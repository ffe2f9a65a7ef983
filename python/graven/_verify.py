"""`graven verify --onnxruntime`. The command line has compiled the model and made its inputs."""

import math
import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._core import Error
from ._model import load

Arrays = Mapping[str, NDArray[Any]]

_ROUNDS, _ROUND_SECONDS = 3, 0.25
_PAUSE_SECONDS = 0.1  # Until the other's workers have stopped spinning.


def compare_with_onnx_runtime(
    onnx_path: bytes,
    compiled: bytes,
    inputs: Arrays,
    frozen: Arrays,
    options: dict[str, Any],
    tolerance: float,
) -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It would report the model over the network.
    try:
        import onnxruntime
    except ImportError as error:
        raise Error("ONNX Runtime is not installed; 'pip install onnxruntime' adds it") from error
    model = load(compiled, **options)
    ours, feed = model.run(inputs), {**inputs, **frozen}
    try:
        session = _session(onnxruntime, os.fsdecode(onnx_path), options)
        theirs = session.run(list(ours), feed)
    except Exception as error:  # Its errors have no base class of their own.
        raise Error(f"Graven runs the model, but ONNX Runtime does not: {error}") from error

    errors = {name: _distance(ours[name], other) for name, other in zip(ours, theirs, strict=True)}
    _print_table([("output", "relative L2 error"), *((name, f"{each:.1e}") for name, each in errors.items())])
    ours_ms, theirs_ms = _median_ms([lambda: model.run(inputs), lambda: session.run(list(ours), feed)])
    print()
    _print_table(
        [
            ("Graven", f"{ours_ms:.3f} ms"),
            (f"ONNX Runtime {onnxruntime.__version__}", f"{theirs_ms:.3f} ms"),
            ("speed-up", f"{theirs_ms / ours_ms:.2f}x"),
            ("threads", str(options["threads"])),
        ]
    )
    if differing := [name for name, error in errors.items() if not error <= tolerance]:
        name = differing[0]
        detail = _difference(ours[name], theirs[list(ours).index(name)])
        raise Error(
            f"the results differ from ONNX Runtime's by more than {tolerance}: {name!a} {detail}; "
            "without --onnxruntime, verify looks for a fault in Graven's passes and kernels"
        )


def _session(onnxruntime: Any, path: str, options: Mapping[str, Any]) -> Any:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options["threads"]
    kind, _, number = options["device"].partition(":")
    if kind != "cuda":
        return onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    gpu = "CUDAExecutionProvider", {"device_id": int(number or 0), "use_tf32": int(options["tf32"])}
    session = onnxruntime.InferenceSession(path, settings, [gpu])
    if gpu[0] not in session.get_providers():
        raise Error("it cannot use the GPU; that needs the package onnxruntime-gpu")
    return session


def _distance(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """It is infinite where the shapes differ, or an infinity or a NaN is not matched."""
    if actual.shape != np.shape(expected):
        return math.inf
    actual, expected = actual.astype(np.float64), np.asarray(expected, np.float64)
    finite = np.isfinite(actual) & np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    error, size = np.linalg.norm(actual[finite] - expected[finite]), np.linalg.norm(expected[finite])
    return 0 if error == 0 else math.inf if size == 0 else float(error / size)


def _difference(actual: NDArray[Any], expected: NDArray[Any]) -> str:
    """A large relative error may be only rounding, in an output that is nearly zero."""
    if actual.shape != np.shape(expected):
        return f"has the shape {actual.shape}, not {np.shape(expected)}"
    actual, expected = actual.astype(np.float64), np.asarray(expected, np.float64)
    differs = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    return f"is up to {np.abs(actual[differs] - expected[differs]).max():.1e} away"


def _median_ms(runs: Sequence[Callable[[], object]]) -> list[float]:
    """They take turns, so that both meet the same load of the machine."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(_ROUNDS):
        for run, own in zip(runs, times, strict=True):
            time.sleep(_PAUSE_SECONDS)
            run()
            end = time.perf_counter() + _ROUND_SECONDS
            while (start := time.perf_counter()) < end:
                run()
                own.append(time.perf_counter() - start)
    return [1e3 * statistics.median(own) for own in times]


def _print_table(rows: Sequence[tuple[str, str]]) -> None:
    names = [name if name.isprintable() else ascii(name) for name, _ in rows]
    for name, (_, value) in zip(names, rows, strict=True):
        print(name.ljust(max(map(len, names)) + 2) + value, flush=True)
