"""Stands in for ONNX Runtime's IOBinding, and for the OrtValues that a session gives."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _core
from ._core import Error
from ._model import Port
from ._values import numpy_dtype

# By ONNX's number for the type.
DTYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
}
_TYPE_NAMES = {"float32": "float", "float64": "double"}


def type_name(dtype: str) -> str:
    return f"tensor({_TYPE_NAMES.get(dtype, dtype)})"


def _dtype_of(element_type: int | DTypeLike) -> np.dtype[Any]:
    if not isinstance(element_type, int):
        return numpy_dtype(element_type)
    if element_type not in DTYPES:
        raise Error(f"ONNX's element type {element_type} is not supported")
    return numpy_dtype(DTYPES[element_type])


class OrtValue:
    """A dense tensor at an address, on the host or on a GPU."""

    def __init__(
        self, address: int, element_type: int | DTypeLike, shape: Sequence[int], device: str
    ) -> None:
        if device not in ("cpu", "cuda"):
            raise Error(f"a tensor must be on 'cpu' or 'cuda', not on '{device}'")
        self._address, self._dtype, self._device = address, _dtype_of(element_type), device
        self._shape = [int(extent) for extent in shape]
        if min(self._shape, default=0) < 0 or (not address and math.prod(self._shape) > 0):
            raise Error(f"there can be no tensor of shape {self._shape} at the address {address}")
        self._array: NDArray[Any] | None = None
        self._was_asked_on_gpu = False

    @classmethod
    def of(cls, array: NDArray[Any]) -> "OrtValue":
        value = cls(array.ctypes.data, array.dtype, array.shape, "cpu")
        value._array = array
        return value

    def numpy(self) -> NDArray[Any]:
        if self._array is not None:
            return self._array
        if self._device != "cpu":
            raise Error("a buffer of your own on the GPU must be read through the library that owns it")
        memory = (ctypes.c_byte * (math.prod(self._shape) * self._dtype.itemsize)).from_address(self._address)
        return np.frombuffer(memoryview(memory), self._dtype).reshape(self._shape)

    def data_ptr(self) -> int:
        if self._was_asked_on_gpu:
            raise Error("this output is on the host; to keep it on the GPU, bind it to a buffer there")
        return self._address

    def device_name(self) -> str:
        return self._device

    def shape(self) -> list[int]:
        return list(self._shape)

    def data_type(self) -> str:
        return type_name(self._dtype.name)

    def element_type(self) -> int:
        return next(number for number, name in DTYPES.items() if name == self._dtype.name)

    def is_tensor(self) -> bool:
        return True

    has_value = is_tensor


def _in_place(value: Any) -> object:
    """An OrtValue of either library, through DLPack."""
    dtype = _dtype_of(value.element_type()).name
    return _core.array_at(value.data_ptr(), dtype, value.shape(), value.device_name() == "cuda")


def readable(value: Any) -> object:
    """What a model takes for a value of a feed, which may be an OrtValue of either library."""
    if not hasattr(value, "device_name"):
        return value
    return value.numpy() if value.device_name() == "cpu" else _in_place(value)


class IOBinding:
    """An output that is bound without a buffer comes to the host, whatever device was named."""

    def __init__(self, session: object) -> None:
        self._inputs: dict[str, object] = {}
        self._outputs: dict[str, Any] = {}  # An OrtValue to write into, or else the name of a device.
        self._results: dict[str, Any] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: object) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: object) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: int | DTypeLike,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self._inputs[name] = OrtValue(buffer_ptr, element_type, shape, device_type)

    def bind_ortvalue_output(self, name: str, ortvalue: object) -> None:
        self._outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: int | DTypeLike | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._outputs[name] = device_type
        elif element_type is None or shape is None:
            raise Error(f"the buffer for output '{name}' needs an element_type and a shape")
        else:
            self._outputs[name] = OrtValue(buffer_ptr, element_type, shape, device_type)

    def _place(self, port: Port, shape: tuple[int, ...]) -> object:
        """Where a run writes this output."""
        bound = self._outputs.get(port.name, "cpu")
        if not isinstance(bound, str):
            self._results[port.name] = bound
            return _in_place(bound)
        value = self._results[port.name] = OrtValue.of(np.empty(shape, port.dtype))
        place = _in_place(value)
        value._was_asked_on_gpu = bound != "cpu"
        return place

    def get_outputs(self) -> list[Any]:
        """In the order of binding."""
        if missing := self._outputs.keys() - self._results.keys():
            raise Error(f"no run has given the output '{min(missing)}'")
        return [self._results[name] for name in self._outputs]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [np.array(value.numpy()) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """A run itself waits for CUDA's default stream, and for its own end."""

    synchronize_outputs = synchronize_inputs
