import operator
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from . import _core
from ._core import Dim, Error
from ._gpu_tensors import Allocator, defaults_for, dense, handed_over, is_on_gpu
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


def _ports(described: Iterable[tuple[str, str, tuple[int | Dim, ...]]]) -> tuple[Port, ...]:
    return tuple(Port(name, numpy_dtype(dtype), shape) for name, dtype, shape in described)


_PortAllocator = Callable[[Port, tuple[int, ...]], Any]


def _by_port(allocate: Allocator | None) -> _PortAllocator | None:
    return None if allocate is None else lambda port, shape: allocate(shape, port.dtype)


_SomeRunner = TypeVar("_SomeRunner", bound="_Runner")


class _Runner(ABC):
    """What a model and a context have in common: one entry point of a file, and a state."""

    def __init__(self, file: _core.Model, runner: _core.Model | _core.Context, entry: int) -> None:
        self._file = file
        self._runner = runner
        self.states = _ports(file.states())
        self._enter(entry)

    @abstractmethod
    def _holder(self) -> _core.Context:
        """Of the state."""

    def _enter(self, entry: int) -> None:
        self._entry = entry
        self.inputs = _ports(self._file.inputs(entry))
        self.outputs = _ports(self._file.outputs(entry))
        self._input_names = {port.name for port in self.inputs}

    def entry_point(self: _SomeRunner, name: str) -> _SomeRunner:
        """Another entry point of the same file, which shares this one's weights and state."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other._enter(self._file.entry_point_index(name))
        return other

    def run(
        self, inputs: Mapping[str, object], *, stream: int | None = None, allocate: Allocator | None = None
    ) -> dict[str, Any]:
        """The outputs by name, in the model's order. They are the caller's: later runs leave them alone.

        They are NumPy arrays, or what `allocate(shape, dtype)` gives, on the host or on the model's GPU.
        A GPU queues the run on `stream`, a cudaStream_t. With an input from PyTorch on a GPU, both default
        to PyTorch's.
        """
        return self._run(inputs, stream, _by_port(allocate))

    def _run(
        self,
        inputs: Mapping[str, object],
        stream: int | None,
        allocate: _PortAllocator | None,
        waits: bool = False,
    ) -> dict[str, Any]:
        """With `waits`, it returns only once a GPU has written what `allocate` gave."""
        if not isinstance(inputs, Mapping):
            raise TypeError("run takes a dict from the names of inputs to their values")
        if inputs.keys() != self._input_names:
            raise Error(
                f"the model takes the inputs {[port.name for port in self.inputs]}, not {list(inputs)}"
            )
        on_gpu = {name: dense(value) for name, value in inputs.items() if is_on_gpu(value)}
        if on_gpu:
            current_stream, allocator = defaults_for(on_gpu.values())
            stream, allocate = current_stream if stream is None else stream, allocate or _by_port(allocator)
        arrays = [
            handed_over(on_gpu[name], stream)
            if name in on_gpu
            else dense_array(inputs[name], f"input '{name}'", dtype)
            for name, dtype, _ in self.inputs
        ]
        if allocate is None:
            values = self._runner.run(self._entry, arrays, stream, None, waits)
        else:
            values = self._run_into(arrays, stream, allocate, waits)
        return {port.name: value for port, value in zip(self.outputs, values, strict=True)}

    def _run_into(
        self, arrays: list[object], stream: int | None, allocate: _PortAllocator, waits: bool
    ) -> list[Any]:
        values: list[Any] = [None] * len(self.outputs)

        def place(index: int, shape: tuple[int, ...]) -> object:
            value = values[index] = allocate(self.outputs[index], shape)
            return handed_over(value, stream) if is_on_gpu(value) else value

        self._runner.run(self._entry, arrays, stream, place, waits)
        return values

    def cancel(self) -> None:
        """Makes the runs that other threads have under way raise graven.Error soon."""
        self._runner.cancel()

    def set_seed(self, seed: int) -> None:
        """Starts the model's random numbers again from this seed, which is 0 at first."""
        if not 0 <= operator.index(seed) < 2**64:
            raise Error(f"a seed must be 0 to 2**64 - 1, not {seed}")
        self._runner.set_seed(operator.index(seed))

    def state(self) -> dict[str, Any]:
        """Copies of the tensors that last from run to run, such as a cache or a training step's weights.

        One that no run has given a value yet is None.
        """
        return self._holder().state()

    def set_state(self, values: Mapping[str, object]) -> None:
        """Replaces the states that are named. If one value does not fit, none is set."""
        dtypes = {port.name: port.dtype for port in self.states}
        arrays = {
            name: None if value is None else dense_array(value, f"state '{name}'", dtypes.get(name))
            for name, value in values.items()
        }
        self._holder().set_state(arrays)

    def reset(self) -> None:
        """Goes back to the state that the file starts from, such as an empty cache."""
        self._holder().reset()

    @property
    def length(self) -> int:
        """The positions that a decoder's cache holds."""
        return self._holder().length()

    def cut(self, length: int) -> None:
        """Keeps only the first positions of the cache."""
        self._holder().cut(whole_number(length, "length"))

    def save(self, path: Path) -> None:
        """Writes the model with the state that the runs have reached."""
        self._holder().save(encode_path(path))


class Context(_Runner):
    """Runs a model on a state of its own, such as one conversation's cache, in one thread at a time."""

    def __init__(self, file: _core.Model, context: _core.Context, entry: int) -> None:
        super().__init__(file, context, entry)
        self._context = context

    def _holder(self) -> _core.Context:
        return self._context

    def clone(self) -> "Context":
        """Another context, which goes on from a copy of this one's state."""
        return Context(self._file, self._context.clone(), self._entry)

    __copy__ = clone

    def __reduce__(self) -> NoReturn:
        raise TypeError("a context cannot be pickled; pickle its model and its state(), or save() it")

    def __deepcopy__(self, memo: object) -> "Context":
        return self.clone()


class Model(_Runner):
    """One entry point of a loaded .gvn file. Unless it has state, many threads may run it at once."""

    def __init__(
        self, source: Path | bytes, placement: Placement, map_file: bool = False, entry: int = 0
    ) -> None:
        self._placement = placement
        self._files_read: list[bytes] = []
        if isinstance(source, bytes):
            file = _core.Model.from_bytes(source, placement)
        else:
            file = _core.Model.from_file(encode_path(source), map_file, placement)
            self._files_read.append(os.path.realpath(encode_path(source)))
        super().__init__(file, file, entry)
        self.entry_points = tuple(file.entry_points())
        self.metadata = file.metadata()

    def _holder(self) -> _core.Context:
        return self._file.own_context()

    def context(self) -> Context:
        """A new context over the same weights, whose state is the one that the file starts from."""
        return Context(self._file, self._file.new_context(), self._entry)

    def __reduce__(self) -> tuple[type["Model"], tuple[bytes, Placement, bool, int]]:
        return Model, (self._holder().dump(), self._placement, False, self._entry)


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
