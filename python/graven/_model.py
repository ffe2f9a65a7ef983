import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._core import Dim, Error
from ._values import Path, dense_array, encode_path, names_in, numpy_dtype, whole_number


class Port(NamedTuple):
    """An input or output as the model declares it."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | Dim, ...]


class Placement(NamedTuple):
    device: str
    threads: int
    tf32: bool
    memory_limit: int
    disabled_algorithms: list[str]


class Model:
    """One entry point of a loaded .gvn file. Any number of threads may run it at once."""

    def __init__(
        self, source: Path | bytes, placement: Placement, map_file: bool = False, entry: int = 0
    ) -> None:
        self._placement = placement
        self._files_read: list[bytes] = []
        if isinstance(source, bytes):
            self._model = _core.Model.from_bytes(source, placement)
        else:
            self._model = _core.Model.from_file(encode_path(source), map_file, placement)
            self._files_read.append(os.path.realpath(encode_path(source)))
        self.entry_points = tuple(self._model.entry_points())
        self.metadata = self._model.metadata()
        self._enter(entry)

    def _enter(self, entry: int) -> None:
        self._entry = entry
        self.inputs = tuple(
            Port(name, numpy_dtype(dtype), shape) for name, dtype, shape in self._model.inputs(entry)
        )
        self.outputs = tuple(
            Port(name, numpy_dtype(dtype), shape) for name, dtype, shape in self._model.outputs(entry)
        )
        self._input_names = {port.name for port in self.inputs}

    def entry_point(self, name: str) -> "Model":
        """Another entry point of the same file, which shares this one's weights and state."""
        other = object.__new__(Model)
        vars(other).update(vars(self))
        other._enter(self._model.entry_point_index(name))
        return other

    def run(self, inputs: Mapping[str, object]) -> dict[str, NDArray[Any]]:
        """The outputs by name, in the model's order. They are the caller's: later runs leave them alone."""
        if not isinstance(inputs, Mapping):
            raise TypeError("run takes a dict from the names of inputs to their values")
        if inputs.keys() != self._input_names:
            raise Error(
                f"the model takes the inputs {[port.name for port in self.inputs]}, not {list(inputs)}"
            )
        arrays = [dense_array(inputs[name], f"input '{name}'", dtype) for name, dtype, _ in self.inputs]
        values = self._model.run(self._entry, arrays)
        return {port.name: value for port, value in zip(self.outputs, values, strict=True)}

    def cancel(self) -> None:
        """Makes the runs that other threads have under way raise graven.Error soon."""
        self._model.cancel()

    def set_seed(self, seed: int) -> None:
        """Starts the model's random numbers again from this seed, which is 0 after loading."""
        if not 0 <= operator.index(seed) < 2**64:
            raise Error(f"a seed must be 0 to 2**64 - 1, not {seed}")
        self._model.set_seed(operator.index(seed))

    def state(self) -> dict[str, NDArray[Any]]:
        """Copies of the tensors that last from run to run, such as a training step's weights."""
        return self._model.state()

    def save(self, path: Path) -> None:
        """Writes the model with the state that its runs have reached."""
        self._model.save(encode_path(path))

    def __reduce__(self) -> tuple[type["Model"], tuple[bytes, Placement, bool, int]]:
        return Model, (self._model.dump(), self._placement, False, self._entry)


def load(
    model: Path | bytes,
    *,
    device: str = "cpu",
    threads: int = 0,
    tf32: bool = False,
    memory_limit: int = 0,
    map_file: bool = False,
    disable_algorithms: Iterable[str] = (),
) -> Model:
    """Loads a .gvn file, or its bytes. `threads` counts CPU threads per run; 0 means one per core.

    `tf32` lets a GPU round the float32 operands of GEMMs. `memory_limit` bounds the bytes that the model
    and its runs hold; 0 means what the machine has. `disable_algorithms` names algorithms and fusion rules
    to leave out.

    The model owns its weights. With `map_file` it shares the file's pages instead, and then nothing may write
    into the file while the model lives.
    """
    placement = Placement(
        device,
        whole_number(threads, "threads", 32),
        bool(tf32),
        whole_number(memory_limit, "memory_limit"),
        names_in(disable_algorithms),
    )
    return Model(model, placement, bool(map_file))
