import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._core import Dim, Error
from ._values import Path, dense_array, encode_path, whole_number


class Port(NamedTuple):
    """An input or output as the model declares it."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | Dim, ...]


class Model:
    """A loaded .gvn file. Any number of threads may run it at once."""

    def __init__(
        self,
        source: Path | bytes,
        device: str,
        threads: int,
        tf32: bool,
        memory_limit: int,
        map_file: bool = False,
    ) -> None:
        self._placement = device, threads, tf32, memory_limit
        self._files_read: list[bytes] = []
        if isinstance(source, bytes):
            self._model = _core.Model.from_bytes(source, *self._placement)
        else:
            self._model = _core.Model.from_file(encode_path(source), map_file, *self._placement)
            self._files_read.append(os.path.realpath(encode_path(source)))
        self.inputs = tuple(Port(name, np.dtype(dtype), shape) for name, dtype, shape in self._model.inputs())
        self.outputs = tuple(
            Port(name, np.dtype(dtype), shape) for name, dtype, shape in self._model.outputs()
        )
        self._input_names = {port.name for port in self.inputs}

    def run(self, inputs: Mapping[str, object]) -> dict[str, NDArray[Any]]:
        """The outputs by name, in the model's order. They are the caller's: later runs leave them alone."""
        if not isinstance(inputs, Mapping):
            raise TypeError("run takes a dict from the names of inputs to their values")
        if inputs.keys() != self._input_names:
            raise Error(
                f"the model takes the inputs {[port.name for port in self.inputs]}, not {list(inputs)}"
            )
        arrays = [dense_array(inputs[name], f"input '{name}'", dtype) for name, dtype, _ in self.inputs]
        return {port.name: value for port, value in zip(self.outputs, self._model.run(arrays), strict=True)}

    def state(self) -> dict[str, NDArray[Any]]:
        """Copies of the tensors that last from run to run, such as a training step's weights."""
        return self._model.state()

    def save(self, path: Path) -> None:
        """Writes the model with the state that its runs have reached."""
        self._model.save(encode_path(path))

    def __reduce__(self) -> tuple[type["Model"], tuple[bytes, str, int, bool, int]]:
        return Model, (self._model.dump(), *self._placement)


def load(
    model: Path | bytes,
    *,
    device: str = "cpu",
    threads: int = 0,
    tf32: bool = False,
    memory_limit: int = 0,
    map_file: bool = False,
) -> Model:
    """Loads a .gvn file, or its bytes. `threads` counts CPU threads per run; 0 means one per core.

    `tf32` lets a GPU round the float32 operands of products. `memory_limit` bounds the bytes that the model
    and its runs hold; 0 means what the machine has.

    The model owns its weights. With `map_file` it shares the file's pages instead, and then nothing may write
    into the file while the model lives.
    """
    return Model(
        model,
        device,
        whole_number(threads, "threads", 32),
        tf32,
        whole_number(memory_limit, "memory_limit"),
        bool(map_file),
    )
