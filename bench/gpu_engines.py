"""A network on the GPU through Graven's C API, and through PyTorch replayed in a CUDA graph."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from models import ROOT

# Queues one run on the current stream, and gives the tensor that will hold the result.
Run = Callable[[], Any]


def pytorch(network: Any, x: Any, compiled: bool) -> Run:  # noqa: ANN401
    """In float16 and channels-last, with BatchNorm folded."""
    from torch._inductor import config
    from torch.fx.experimental.optimization import fuse

    config.freezing = True
    config.compile_threads = 2
    torch.backends.cudnn.benchmark = True
    if any(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules()):
        network = fuse(network)
    network = network.half().to(memory_format=torch.channels_last)
    network = torch.compile(network) if compiled else network
    x = x.half().contiguous(memory_format=torch.channels_last)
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


def graven(path: Path, x: Any, like: Any) -> Run:  # noqa: ANN401
    """From float32 NCHW on the device, to a float32 tensor shaped as `like`."""
    lite = ctypes.CDLL(str(ROOT / "build/lib/libgraven_lite.so"))
    lite.graven_last_error.restype = ctypes.c_char_p

    def check(status: int) -> None:
        if status != 0:
            raise RuntimeError(lite.graven_last_error().decode())

    model, context, y = ctypes.c_void_p(), ctypes.c_void_p(), torch.empty_like(like)
    shape = (ctypes.c_int64 * x.ndim)(*x.shape)
    check(
        lite.graven_model_load(
            bytes(path), ctypes.byref(Options(ctypes.sizeof(Options), b"cuda")), ctypes.byref(model)
        )
    )
    check(lite.graven_context_create(model, ctypes.byref(context)))
    check(
        lite.graven_context_set_input(
            context, b"x", ctypes.byref(Tensor(0, x.ndim, ctypes.addressof(shape), x.data_ptr()))
        )
    )
    check(
        lite.graven_context_set_output_buffer(
            context, b"y", ctypes.c_void_p(y.data_ptr()), ctypes.c_size_t(y.nbytes)
        )
    )
    check(lite.graven_context_set_stream(context, ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)))

    def run() -> Any:  # noqa: ANN401
        check(lite.graven_context_run(context))
        return y

    return run
