"""A network on the GPU through Graven's C API, and through PyTorch replayed in a CUDA graph."""

import ctypes
import os
import subprocess
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from models import ROOT
from timing import interleaved_ms

# Queues one run on the current stream, and gives the tensor that will hold the result.
Run = Callable[[], Any]


def command(*words: object) -> str:
    """Runs the graven program, and gives what it prints."""
    # Tuning records hold for one version of cuDNN and cuBLAS: the program gets those that PyTorch has loaded.
    mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    folders = {str(Path(path).parent) for path in mapped if "/libcudnn." in path or "/libcublasLt." in path}
    environment = {
        **os.environ,
        "LD_LIBRARY_PATH": ":".join([*folders, os.environ.get("LD_LIBRARY_PATH", "")]),
    }
    result = subprocess.run(
        [ROOT / "build/bin/graven", *map(str, words)], env=environment, capture_output=True, text=True
    )
    if result.returncode != 0:
        raise RuntimeError(result.stderr)
    return result.stdout


def export(network: Any, x: Any, path: Path) -> None:  # noqa: ANN401
    names: dict[str, Any] = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(network, (x,), path, dynamo=False, **names)


def synchronized_ms(runs: dict[str, Run], seconds: float) -> dict[str, float]:
    """Wall time from launch to the end of a synchronise."""

    def finish(run: Run) -> None:
        run()
        torch.cuda.synchronize()

    times = interleaved_ms([partial(finish, run) for run in runs.values()], seconds, turn=seconds / 32)
    return dict(zip(runs, times, strict=True))


def pytorch(network: Any, x: Any, compiled: bool, dtype: Any = torch.float16) -> Run:  # noqa: ANN401
    """Channels-last, with BatchNorm folded if torch.fx can trace the network."""
    from torch._inductor import config
    from torch.fx.experimental.optimization import fuse

    config.freezing = True
    config.compile_threads = 2
    torch.backends.cudnn.benchmark = True
    if any(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules()):
        with suppress(Exception):
            network = fuse(network)
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.ndim, torch.preserve_format)
    network = network.to(dtype, memory_format=layout)
    network = torch.compile(network) if compiled else network
    x = x.to(dtype, memory_format=layout) if x.is_floating_point() else x
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        for _ in range(3):
            network(x)
        with torch.cuda.graph(graph):
            y = network(x)

    def run(_kept: object = (network, x)) -> Any:  # noqa: ANN401
        graph.replay()
        return y

    return run


class Options(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("device", ctypes.c_char_p), ("threads", ctypes.c_int64))


class Tensor(ctypes.Structure):
    _fields_ = (
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_size_t),
        ("shape", ctypes.c_void_p),
        ("data", ctypes.c_void_p),
    )


class Context:
    """Of the C API, on the GPU and PyTorch's current stream. Tensors stay where they are."""

    def __init__(self, path: Path) -> None:
        self._lite = ctypes.CDLL(str(ROOT / "build/lib/libgraven_lite.so"))
        self._lite.graven_last_error.restype = ctypes.c_char_p
        model, self._context = ctypes.c_void_p(), ctypes.c_void_p()
        options = Options(ctypes.sizeof(Options), b"cuda")
        self._check(self._lite.graven_model_load(bytes(path), ctypes.byref(options), ctypes.byref(model)))
        self._check(self._lite.graven_context_create(model, ctypes.byref(self._context)))
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        self._check(self._lite.graven_context_set_stream(self._context, stream))

    def set_input(self, name: str, x: torch.Tensor) -> None:
        shape = (ctypes.c_int64 * x.ndim)(*x.shape)
        dtype = {torch.float32: 0, torch.int64: 6}[x.dtype]
        tensor = Tensor(dtype, x.ndim, ctypes.addressof(shape), x.data_ptr())
        self._check(self._lite.graven_context_set_input(self._context, name.encode(), ctypes.byref(tensor)))

    def set_output(self, name: str, y: torch.Tensor) -> None:
        buffer = ctypes.c_void_p(y.data_ptr()), ctypes.c_size_t(y.nbytes)
        self._check(self._lite.graven_context_set_output_buffer(self._context, name.encode(), *buffer))

    def run(self) -> None:
        self._check(self._lite.graven_context_run(self._context))

    def _check(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(self._lite.graven_last_error().decode())


def graven(path: Path, x: Any, like: Any) -> Run:  # noqa: ANN401
    """From an input on the device, to a float32 tensor shaped as `like`."""
    context, y = Context(path), torch.empty_like(like)
    context.set_input("x", x)
    context.set_output("y", y)

    def run(_kept: object = x) -> Any:  # noqa: ANN401
        context.run()
        return y

    return run
