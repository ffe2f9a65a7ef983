"""One graph from torch.compile, as a function on PyTorch's tensors."""

import tempfile
import warnings
import weakref
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .._compile import compile
from .._gpu_tensors import pytorch_allocator
from .._graph import Graph, Var
from .._model import Model, load
from ._checksums import fingerprint, is_watchable
from ._interpreter import Interpreter, placeholders_of
from ._node import Complex, name_of
from ._steps import concat, inverse, narrow, permute, tensor, unsqueeze
from ._symbols import Symbols, dense_order, expression_of
from ._tensors import dtype_of
from ._views import Views


class Settings(NamedTuple):
    precision: str = "fp32"
    threads: int | None = None  # PyTorch's number by default.
    tf32: bool = False
    check_weights: bool = True  # For changes in place.


class _Port(NamedTuple):
    """An argument or a result. A tensor passes with its axes in the order of its memory, and so uncopied."""

    name: str
    example: Any
    order: list[int] | None  # None if they are in that order already.

    @staticmethod
    def of(name: str, example: Any) -> "_Port":
        order = dense_order(example) if isinstance(example, torch.Tensor) else None
        return _Port(name, example, None if order is None or order == sorted(order) else order)

    @property
    def is_complex(self) -> bool:
        return isinstance(self.example, torch.Tensor) and self.example.is_complex()

    def add_input(self, graph: Graph, shape: Sequence[Any]) -> Var | Complex:
        order = self.order or range(len(shape))
        stored = [shape[axis] for axis in order]
        x = graph.input(self.name, [*stored, 2] if self.is_complex else stored, dtype_of(self.example))
        if not self.is_complex:
            return permute(x, inverse(order))
        parts = (narrow(x, -1, part, 1).reshape(*x.shape[:-1]) for part in (0, 1))
        return Complex(*(permute(part, inverse(order)) for part in parts))

    def add_output(self, graph: Graph, value: Any) -> None:
        parts = value if isinstance(value, Complex) else [tensor(graph, value, dtype_of(self.example))]
        stored = [permute(part, self.order or range(part.ndim)) for part in parts]
        graph.output(
            self.name, concat([unsqueeze(part, -1) for part in stored], -1) if self.is_complex else stored[0]
        )

    def to_graven(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        stored = value.detach() if self.order is None else value.detach().permute(self.order)
        if self.is_complex:
            stored = torch.view_as_real(stored.resolve_conj())
        return stored.resolve_neg().contiguous()

    def to_pytorch(self, stored: Any) -> Any:
        if not isinstance(self.example, torch.Tensor):
            return stored.item()
        stored = (torch.view_as_complex(stored) if self.is_complex else stored).to(self.example.device)
        return stored if self.order is None else stored.permute(inverse(self.order))


@dataclass
class _Build:
    """The graph, compiled with one module's weights as constants."""

    model: Model
    inputs: dict[int, _Port]  # By the position of the argument.
    fingerprints: dict[int, tuple[int, int]]  # Of the constants, likewise.
    just_changed: Collection[int]  # The weights for whose sake the last call compiled it again.
    references: list[Any]  # They drop the build when a weight is freed.


def _is_token(node: Any) -> bool:
    """It keeps effects in order, and has no value."""
    return any(
        name_of(user.target) == "higher_order.with_effects" and user.args[0] is node for user in node.users
    )


def _is_input(node: Any) -> bool:
    return not _is_token(node) and bool(node.users or isinstance(node.meta.get("val"), torch.Tensor))


def _warn_if_slow_to_check(weights: list[Any]) -> None:
    if sum(weight.nbytes for weight in weights if not is_watchable(weight)) > 1 << 20:
        warnings.warn(
            "The weights lie in a mapped file or in shared memory, so every call reads them to notice "
            "changes. Use a copy.deepcopy of the module, or options={'check_weights': False}.",
            stacklevel=1,
        )


class CompiledGraph:
    """Compiled on its first call, and again when a weight has changed. Modules of one class share it."""

    _boxed_call = True  # AOTAutograd passes one list.

    def __init__(self, module: Any, weights: list[int], settings: Settings) -> None:
        self._module, self._settings = module, settings
        self._placeholders = placeholders_of(module)
        self._weights = [position for position in weights if self._placeholders[position].users]
        self._views = Views(module)
        self._outputs = [_Port.of(node.name, node.meta["val"]) for node in self._views.computed]
        examples = [node.meta.get("val") for node in module.graph.nodes]
        devices = [each.device for each in examples if isinstance(each, torch.Tensor)]
        self._device = next((device for device in devices if device.type != "cpu"), torch.device("cpu"))
        tags = (
            getattr(node.target, "tags", ()) for node in module.graph.nodes if "attention" not in node.name
        )
        self._is_random = any(torch.Tag.nondeterministic_seeded in each for each in tags)
        self._builds: dict[tuple[int, ...], _Build] = {}

    def __call__(self, arguments: list[Any]) -> list[Any]:
        if not self._outputs:
            return list(self._module(*arguments))
        build = self._build_for(arguments)
        if self._is_random:
            build.model.set_seed(int(torch.randint(2**62, ())))
        inputs = {port.name: port.to_graven(arguments[position]) for position, port in build.inputs.items()}
        stream = torch.cuda.current_stream(self._device).cuda_stream if self._device.type == "cuda" else None
        outputs = build.model.run(inputs, stream=stream, allocate=pytorch_allocator(self._device))
        return self._views.results(arguments, [port.to_pytorch(outputs[port.name]) for port in self._outputs])

    def _build_for(self, arguments: list[Any]) -> _Build:
        key = tuple(id(arguments[position]) for position in self._weights)
        old = self._builds.get(key)
        if old is not None and not self._settings.check_weights:
            return old
        if old is None and self._settings.check_weights:
            _warn_if_slow_to_check([arguments[position] for position in self._weights])
        constants = self._weights if old is None else list(old.fingerprints)
        fingerprints = {position: fingerprint(arguments[position]) for position in constants}
        if old is not None and fingerprints == old.fingerprints:
            old.just_changed = ()
            return old
        changed = set()
        if old is not None:
            changed = {
                position for position in constants if fingerprints[position] != old.fingerprints[position]
            }
            # What changes from call to call is better read as an input.
            for position in changed.intersection(old.just_changed):
                del fingerprints[position]
        builds = self._builds
        references = [
            weakref.ref(arguments[position], lambda _: builds.pop(key, None)) for position in self._weights
        ]
        graph, inputs = self._import({position: arguments[position] for position in fingerprints})
        builds[key] = _Build(self._load(graph), inputs, fingerprints, changed, references)
        return builds[key]

    def _import(self, constants: dict[int, Any]) -> tuple[Graph, dict[int, _Port]]:
        graph, symbols = Graph(), Symbols()
        interpreter = Interpreter(graph, symbols)
        ports = {
            position: _Port.of(node.name, node.meta["val"])
            for position, node in enumerate(self._placeholders)
            if position not in constants and _is_input(node)
        }
        shapes = {port.name: getattr(port.example, "shape", ()) for port in ports.values()}
        extents = symbols.declare(
            {f"{name}[{axis}]": size for name, shape in shapes.items() for axis, size in enumerate(shape)}, {}
        )
        values: dict[Any, Any] = {}
        inputs = {}
        for position, node in enumerate(self._placeholders):
            with interpreter.attempt(f"input '{node.name}'"):
                example = node.meta.get("val")
                size = symbols.extent(expression_of(example)) if isinstance(example, torch.SymInt) else None
                if position in constants:
                    values[node] = interpreter.weight(node.name, constants[position])
                elif _is_token(node):
                    values[node] = graph.constant([])
                elif size is not None:
                    values[node] = size
                elif position in ports:
                    inputs[position] = ports[position]
                    shape = [extents[f"{node.name}[{axis}]"] for axis in range(len(shapes[node.name]))]
                    values[node] = ports[position].add_input(graph, shape)
        fixed = {self._placeholders[position]: weight for position, weight in constants.items()}
        results = interpreter.run(self._module, values, self._views.computed, fixed)
        for port, result in zip(self._outputs, results, strict=True):
            port.add_output(graph, result)
        return graph, inputs

    def _load(self, graph: Graph) -> Model:
        precision, threads, tf32, _ = self._settings
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.gvn"
            compile(graph, path, precision=precision)
            return load(
                path,
                device=str(self._device),
                threads=torch.get_num_threads() if threads is None else threads,
                tf32=tf32,
            )
