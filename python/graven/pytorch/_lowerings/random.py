"""Random numbers. They are Graven's own, so they follow PyTorch's distributions but not its seed."""

from collections.abc import Sequence
from typing import Any

from ... import ops
from ..._graph import Var
from .. import _steps as steps
from .._node import Node, lowers
from .._steps import Extent, Scalar, cast, onnx


def _draw(node: Node, operator: str, shape: Sequence[Extent]) -> Var:
    is_wide = node.dtype in ("float64", "int64", "int32")
    return onnx(operator, steps.filled(node.graph, 0, "float64" if is_wide else "float32", shape))


def _uniform(node: Node, shape: Sequence[Extent], low: Scalar = 0, high: Scalar = 1) -> Var:
    share = _draw(node, "RandomUniformLike", shape)
    start, end = node.tensor(low, share.dtype), node.tensor(high, share.dtype)
    return share if (low, high) == (0, 1) else share * (end - start) + start


@lowers("rand")
def rand(node: Node, shape: list[Scalar]) -> Var:
    return _uniform(node, node.extents(shape))


@lowers("rand_like", "uniform")
def uniform(node: Node, x: Var, low: float = 0, high: float = 1, generator: Any = None) -> Var:
    return _uniform(node, x.shape, low, high)


@lowers("randint.low")
def random_integers(node: Node, low: Scalar, high: Scalar, shape: list[Scalar]) -> Var:
    return ops.floor(_uniform(node, node.extents(shape), low, high))


@lowers("randint")
def random_naturals(node: Node, high: Scalar, shape: list[Scalar]) -> Var:
    return random_integers(node, 0, high, shape)


@lowers("randperm")
def random_permutation(node: Node, length: Scalar) -> Var:
    shape = [node.extent(length)]
    return list(ops.top_k(_uniform(node, shape), dims=shape))[1]


@lowers("randn")
def randn(node: Node, shape: list[Scalar]) -> Var:
    return _draw(node, "RandomNormalLike", node.extents(shape))


@lowers("randn_like", "normal_functional")
def normal(node: Node, x: Var, mean: float = 0, deviation: float = 1, generator: Any = None) -> Var:
    return _draw(node, "RandomNormalLike", x.shape) * deviation + mean


@lowers("exponential")
def exponential(node: Node, x: Var, rate: float, generator: Any) -> Var:
    return ops.log(1 - _uniform(node, x.shape)) / -rate


@lowers("bernoulli.p", "bernoulli.Tensor")
def bernoulli_like(node: Node, x: Var, chance: Scalar, generator: Any) -> Var:
    share = _uniform(node, x.shape)
    return share < node.tensor(chance, share.dtype)


@lowers("bernoulli")
def bernoulli(node: Node, chances: Var, generator: Any) -> Var:
    return bernoulli_like(node, chances, chances, generator)


@lowers("multinomial")
def multinomial(node: Node, weights: Var, samples: int, with_replacement: bool, generator: Any) -> Var:
    weights = cast(weights, "float64")
    if with_replacement:
        drawn = onnx("Multinomial", ops.log(steps.with_rank(weights, 2)), sample_size=samples)
        return drawn.reshape(*weights.shape[:-1], samples)
    # The first to arrive, in a race of exponential clocks.
    return list(ops.top_k(weights / exponential(node, weights, 1, generator), dims=[samples]))[1]


@lowers("native_dropout")
def dropout(node: Node, x: Var, ratio: float, train: bool | None) -> list[Var]:
    is_on = node.tensor(train is not False, "bool")
    return steps.onnx_outputs(2, "Dropout", x, node.tensor(ratio, "float64"), is_on)
