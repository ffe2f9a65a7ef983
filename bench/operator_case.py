"""A case of the operator benchmark: a node or a few, and operands that are made only when it runs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

VENDOR = "com.microsoft"
# Too long for a branch predictor to learn, and prime, so that no two rows of a tensor are alike.
RANDOM_PERIOD = 1_000_003


@lru_cache(maxsize=16)
def random_values(dtype: str, bounds: tuple[float, float] | None) -> NDArray[Any]:
    random = np.random.default_rng(0)
    kind = np.dtype(dtype).kind
    low, high = bounds or {"f": (-3, 3), "i": (-100, 100), "u": (0, 256), "b": (0, 2)}[kind]
    if kind == "f":
        return random.uniform(low, high, RANDOM_PERIOD).astype(dtype)
    return random.integers(int(low), int(high), RANDOM_PERIOD).astype(dtype)


class X:
    """A random input, of the case's dtype unless it has its own. `within` excludes its upper bound."""

    def __init__(
        self, *shape: int, dtype: str | None = None, within: tuple[float, float] | None = None
    ) -> None:
        self.shape, self.dtype, self.within = shape, dtype, within

    def make(self, dtype: str, position: int) -> NDArray[Any]:
        values, start = random_values(self.dtype or dtype, self.within), position * 7919
        count = math.prod(self.shape)
        if start + count > len(values):
            values = np.resize(values, start + count)
        return values[start : start + count].reshape(self.shape).copy()


class W(X):
    """A random constant."""


class Given(X):
    """An input with these values."""

    def __init__(self, values: object, dtype: str | None = None) -> None:
        super().__init__(dtype=dtype)
        self.values = values

    def make(self, dtype: str, position: int) -> NDArray[Any]:
        return np.array(self.values, self.dtype or dtype, order="C")


class Const(Given, W):
    """A constant with these values."""


def indices(extent: int, *shape: int) -> X:
    return X(*shape, dtype="int64", within=(0, extent))


# None leaves an input out. Plain numbers and lists are constants, in int64 or float32.
Operand = X | int | float | Sequence[int] | Sequence[float] | None


@dataclass
class Case:
    name: str
    dtype: str
    nodes: Sequence[onnx.NodeProto]
    operands: dict[str, Operand]
    opset: int = 23
    tolerance: float = 0  # Absolute, for results that either side rounds coarsely on the way.

    @property
    def operators(self) -> set[str]:
        return {f"{node.domain}.{node.op_type}".lstrip(".") for node in self.nodes}

    @property
    def is_random(self) -> bool:
        return any(name.startswith(("Random", "Bernoulli", "Multinomial")) for name in self.operators)

    def build(self) -> tuple[onnx.ModelProto, dict[str, NDArray[Any]]]:
        feeds, constants = {}, []
        for position, (name, operand) in enumerate(self.operands.items()):
            if not isinstance(operand, X):
                operand = Const(operand, "float32" if np.asarray(operand).dtype.kind == "f" else "int64")
            value = operand.make(self.dtype, position)
            if isinstance(operand, W):
                constants.append(numpy_helper.from_array(value, name))
            else:
                feeds[name] = value
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.nodes[-1].output]
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(VENDOR, 1)]
        graph = helper.make_graph(self.nodes, "case", inputs, outputs, constants)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def node(
    op: str,
    label: str,
    dtypes: Sequence[str],
    *operands: Operand,
    outputs: int = 1,
    opset: int = Case.opset,
    tolerance: float = 0,
    **attributes: object,
) -> Iterator[Case]:
    """One node, in each of the dtypes."""
    domain, _, op_type = op.rpartition(".")
    inputs = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    proto = helper.make_node(op_type, inputs, [f"y{i}" for i in range(outputs)], domain=domain)
    proto.attribute.extend(helper.make_attribute(name, value) for name, value in attributes.items())
    named = {name: operand for name, operand in zip(inputs, operands, strict=True) if name}
    for dtype in dtypes:
        yield Case(f"{op} {dtype} {label}".strip(), dtype, [proto], named, opset, tolerance)


def program(name: str, text: str, **operands: Operand) -> Iterator[Case]:
    """Several nodes in ONNX's text format, in float32. The last gives the results."""
    nodes = onnx.parser.parse_graph(f"g () => () {{ {text} }}").node
    yield Case(f"{name} float32", "float32", list(nodes), operands)
