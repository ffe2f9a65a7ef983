"""Tensors on a GPU, which pass through DLPack."""

import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

import numpy as np

# From a shape and a dtype to an uninitialised array.
Allocator = Callable[[tuple[int, ...], np.dtype[Any]], Any]

_CUDA, _CUDA_MANAGED = 2, 13  # DLPack's kinds of device.
_DEFAULT_STREAM = 1  # To DLPack. CUDA calls it 0.


def is_on_gpu(value: Any) -> bool:
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return False
    return value.__dlpack_device__()[0] in (_CUDA, _CUDA_MANAGED)


def _is_of_pytorch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def handed_over(value: Any, stream: int | None) -> object:
    """For work on this stream, which its owner makes wait until the tensor is ready."""
    with sys.modules["torch"].cuda.device(value.device) if _is_of_pytorch(value) else nullcontext():
        return value.__dlpack__(stream=stream or _DEFAULT_STREAM)


def dense(value: Any) -> Any:
    return value.detach().contiguous() if _is_of_pytorch(value) else value


def pytorch_allocator(device: Any) -> Allocator:
    torch = sys.modules["torch"]
    return lambda shape, dtype: torch.empty(shape, dtype=getattr(torch, dtype.name), device=device)


def defaults_for(on_gpu: Iterable[Any]) -> tuple[int, Allocator | None]:
    """The stream, and where outputs go. Only PyTorch tells which stream is its current one."""
    tensor = next(filter(_is_of_pytorch, on_gpu), None)
    if tensor is None:
        return 0, None
    return sys.modules["torch"].cuda.current_stream(tensor.device).cuda_stream, pytorch_allocator(
        tensor.device
    )
