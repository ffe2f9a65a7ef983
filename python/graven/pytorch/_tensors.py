"""PyTorch's tensors as NumPy's arrays."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._core import Error
from .._values import numpy_dtype

_DTYPES = {"bool", "bfloat16", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def dtype_of(example: Any) -> np.dtype[Any]:
    """Of a tensor or a number. For a complex tensor, that of its parts."""
    if isinstance(example, bool | torch.SymBool):
        return np.dtype("bool")
    if isinstance(example, int | torch.SymInt):
        return np.dtype("int64")
    if isinstance(example, float | torch.SymFloat):
        return np.dtype("float64")
    dtype = example.dtype.to_real() if example.dtype.is_complex else example.dtype
    name = str(dtype).removeprefix("torch.")
    if name not in _DTYPES or example.layout != torch.strided:
        raise Error(f"{name if name not in _DTYPES else example.layout} tensors are not supported")
    return numpy_dtype(name)


def to_numpy(tensor: Any) -> NDArray[Any]:
    """It shares the memory of a dense tensor on the CPU."""
    dtype = dtype_of(tensor)
    if tensor.is_meta or type(tensor.detach()) is not torch.Tensor:
        raise Error(f"a {'meta tensor' if tensor.is_meta else type(tensor).__name__} has no plain values")
    dense = tensor.detach().resolve_neg().cpu().contiguous()
    # Unlike `numpy()`, DLPack leaves the tensor resizable.
    array = np.from_dlpack(dense.view(torch.int16) if dense.dtype == torch.bfloat16 else dense)
    return array.view(dtype)
