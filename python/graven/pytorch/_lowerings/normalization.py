"""Norms and softmax. Each stays one node, with its parameters as they are."""

from typing import Any

import torch

from ... import ops
from ..._graph import Var
from .._node import Node, lowers
from .._steps import Scalar, cast, filled, onnx, per_channel, widened, with_axis


def _scaled_and_shifted(y: Var, weight: Var | None, bias: Var | None) -> Var:
    y = y if weight is None else y * cast(weight, y.dtype)
    return y if bias is None else y + cast(bias, y.dtype)


def _over_last_axes(
    node: Node, x: Var, axes: int, weight: Var | None, bias: Var | None, **param: Any
) -> list[Var]:
    shape = x.shape[x.ndim - axes :]
    affine = [each for each in (weight, bias) if each is not None]
    if affine and all(each.dtype == x.dtype for each in affine):
        gamma = filled(node.graph, 1, x.dtype, shape) if weight is None else weight
        beta = filled(node.graph, 0, x.dtype, shape) if bias is None else bias
        y, *statistics = ops.layer_norm(x, gamma, beta, normalized_axes=axes, **param)
    else:
        y, *statistics = ops.layer_norm(widened(x) if affine else x, normalized_axes=axes, **param)
        y = _scaled_and_shifted(y, weight, bias)
    return [y, *(each.reshape(*each.shape, *[1] * axes) for each in statistics)]


@lowers("native_layer_norm")
def layer_norm(
    node: Node, x: Var, shape: list[Scalar], weight: Var | None, bias: Var | None, epsilon: float
) -> list[Var]:
    return _over_last_axes(node, x, len(shape), weight, bias, epsilon=epsilon)


@lowers("rms_norm")
def rms_norm(node: Node, x: Var, shape: list[Scalar], weight: Var | None, epsilon: float | None) -> Var:
    if epsilon is None:
        epsilon = torch.finfo(torch.float64 if x.dtype == "float64" else torch.float32).eps
    return _over_last_axes(node, x, len(shape), weight, None, epsilon=epsilon, rms=True)[0]


@lowers("_fused_rms_norm")
def fused_rms_norm(node: Node, *arguments: Any) -> list[Var]:
    return [rms_norm(node, *arguments)]


@lowers("native_group_norm")
def group_norm(node: Node, x: Var, weight: Var | None, bias: Var | None, *rest: Any) -> list[Var]:
    *_, groups, epsilon = rest
    gamma, beta = (
        filled(node.graph, default, x.dtype, x.shape[1:2]) if each is None else node.tensor(each)
        for each, default in ((weight, 1), (bias, 0))
    )
    if groups == x.shape[1] and x.ndim > 2:
        return [onnx("InstanceNormalization", x, gamma, beta, epsilon=float(epsilon))]
    return [onnx("GroupNormalization", x, gamma, beta, num_groups=groups, epsilon=float(epsilon))]


def _batch_norm(
    node: Node, x: Var, weight: Var | None, bias: Var | None, statistics: list[Var], **param: Any
) -> list[Var]:
    dtype = next((each.dtype for each in (*statistics, weight, bias) if each is not None), x.dtype)
    affine = [
        filled(node.graph, default, dtype, x.shape[1:2]) if each is None else cast(each, dtype)
        for each, default in ((weight, 1), (bias, 0))
    ]
    y, *others = node.graph.add(
        "BatchNorm", x, *(per_channel(each, x.ndim) for each in affine + statistics), **param
    )
    return [y, *(each.reshape(x.shape[1]) for each in others)]


@lowers("_native_batch_norm_legit_no_training")
def batch_norm(
    node: Node,
    x: Var,
    weight: Var | None,
    bias: Var | None,
    mean: Var,
    variance: Var,
    _: float,
    epsilon: float,
) -> list[Var]:
    return _batch_norm(node, x, weight, bias, [mean, variance], epsilon=epsilon)


@lowers("_native_batch_norm_legit.no_stats")
def batch_norm_without_statistics(
    node: Node, x: Var, weight: Var | None, bias: Var | None, training: bool, _: float, epsilon: float
) -> list[Var]:
    return _batch_norm(node, x, weight, bias, [], mode="training", epsilon=epsilon)


@lowers("_native_batch_norm_legit_functional")
def batch_norm_with_update(
    node: Node,
    x: Var,
    weight: Var | None,
    bias: Var | None,
    mean: Var,
    variance: Var,
    training: bool,
    momentum: float,
    epsilon: float,
) -> list[Var | None]:
    """Gives y, the batch's mean and 1 / deviation, and the new running statistics."""
    if not training:
        return [
            *batch_norm(node, x, weight, bias, mean, variance, momentum, epsilon),
            None,
            None,
            mean,
            variance,
        ]
    y, new_mean, new_variance, *of_batch = _batch_norm(
        node, x, weight, bias, [mean, variance], mode="training", momentum=momentum, epsilon=epsilon
    )
    return [y, *of_batch, new_mean, new_variance]


@lowers("_softmax")
def softmax(node: Node, x: Var, dim: int, to_float: bool) -> Var:
    x, axis = with_axis(node.tensor(x), dim)
    return ops.softmax(x, axis=axis)


@lowers("_log_softmax")
def log_softmax(node: Node, x: Var, dim: int, to_float: bool) -> Var:
    x, axis = with_axis(node.tensor(x), dim)
    return ops.softmax(x, axis=axis, log=True)
