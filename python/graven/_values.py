"""From what callers pass to what the extension takes."""

import importlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._core import Error, as_bfloat16

Path = str | os.PathLike[str]


def encode_path(path: Path) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"expected the path of a file, not {type(path).__name__}")
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise Error(f"the path {path!r} has a null character")
    return encoded


def is_in_memory(model: object) -> bool:
    """Whether it is the bytes of a file, or a ModelProto."""
    return isinstance(model, bytes | bytearray | memoryview) or hasattr(model, "SerializeToString")


def serialized(model: Any) -> bytes:
    return bytes(model.SerializeToString() if hasattr(model, "SerializeToString") else model)


@contextmanager
def as_file(model: Any) -> Iterator[Path]:
    """A path stays, and a model in memory is written to a temporary file."""
    if not is_in_memory(model):
        yield model
        return
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model")
        with open(path, "wb") as file:
            file.write(serialized(model))
        try:
            yield path
        except Error as error:
            raise Error(str(error).replace(f"'{path}'", "the model in memory")) from None


def whole_number(value: object, what: str, bits: int = 64) -> int:
    """Takes a float such as 1e9 too."""
    if not isinstance(value, int | float | np.integer | np.floating):
        raise TypeError(f"{what} must be a whole number, not {value!r}")
    if not float(value).is_integer() or abs(int(value)) >= 2 ** (bits - 1):
        raise Error(f"{what} must be a whole number of {bits} bits, not {value!r}")
    return int(value)


def numpy_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """NumPy knows bfloat16 only once ml_dtypes is imported."""
    if isinstance(dtype, str) and dtype == "bfloat16":
        try:
            importlib.import_module("ml_dtypes")
        except ImportError as error:
            raise Error("bfloat16 arrays need the package ml_dtypes") from error
    return np.dtype(dtype)


def _is_bfloat16(dtype: object) -> bool:
    """Of NumPy or of another library, as in torch.bfloat16."""
    return str(dtype).endswith("bfloat16")


def _from_numbers(value: object, dtype: DTypeLike | None, what: str) -> NDArray[Any]:
    given = np.asarray(value)
    if dtype is None or given.dtype.kind not in "biuf":
        return given
    with np.errstate(invalid="ignore"):
        converted = given.astype(numpy_dtype(dtype))
    if converted.dtype.kind in "biu" and not np.array_equal(converted, given):
        raise Error(f"{what} has numbers that {converted.dtype} cannot hold")
    return converted


def dense_array(value: object, what: str, dtype: DTypeLike | None = None) -> object:
    """Copies only what is strided, unaligned or big-endian. Python's own numbers and lists take `dtype`."""
    if isinstance(value, np.ndarray):
        array = value
    elif hasattr(value, "__dlpack__"):
        if _is_bfloat16(getattr(value, "dtype", None)):
            return value  # NumPy cannot take it, but the extension can.
        try:
            array = np.from_dlpack(value)
        except (BufferError, RuntimeError) as error:
            raise Error(f"{what} cannot be read on the host: {error}") from error
    elif hasattr(value, "__array__"):
        array = np.asarray(value)
    else:
        array = _from_numbers(value, dtype, what)
    if array.dtype.kind not in "biuf":
        if _is_bfloat16(array.dtype):
            return as_bfloat16(dense_array(array.view(np.uint16), what))
        raise Error(f"{what} is of the unsupported type {array.dtype}")
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def names_in(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def shape_of(name: str, given: Iterable[int] | int) -> list[int]:
    extents = given if isinstance(given, Iterable) else [given]
    return [whole_number(extent, f"an extent of '{name}'") for extent in extents]


def snake_case(name: str) -> str:
    return re.sub(
        r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])", "_", name.replace("MatMul", "Matmul")
    ).lower()
