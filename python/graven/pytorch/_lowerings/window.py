"""Convolution, pooling and patches."""

from functools import partial
from typing import Any

from ... import ops
from ..._core import Error
from ..._graph import Var
from .. import _steps as steps
from .._node import Node, lowers
from .._steps import Scalar, count, onnx, per_axis, vector, with_rank

Sizes = list[Scalar]


def _fixed(values: Sizes, axes: int, what: str) -> list[int]:
    return [steps.fixed(value, what) for value in per_axis(values, axes)]


def _window(axes: int, strides: Sizes, padding: Sizes, dilations: Sizes) -> dict[str, Any]:
    """As the attributes of an ONNX node."""
    return {
        "strides": _fixed(strides, axes, "the stride"),
        "pads": _fixed(padding, axes, "the padding") * 2,
        "dilations": _fixed(dilations, axes, "the dilation"),
    }


def _as_given(y: Var, x: Var) -> Var:
    """Without the batch axis, if x had none."""
    return y.reshape(*y.shape[y.ndim - x.ndim :])


@lowers("convolution")
def convolution(
    node: Node,
    x: Var,
    weight: Var,
    bias: Var | None,
    strides: Sizes,
    padding: Sizes,
    dilations: Sizes,
    is_transposed: bool,
    output_padding: Sizes,
    groups: Scalar,
) -> Var:
    axes = weight.ndim - 2
    attributes = {
        **_window(axes, strides, padding, dilations),
        "group": steps.fixed(groups, "the number of groups"),
    }
    if is_transposed:
        attributes["output_padding"] = _fixed(output_padding, axes, "the output padding")
    return onnx("ConvTranspose" if is_transposed else "Conv", x, weight, bias, **attributes)


def _max_pool(
    axes: int, node: Node, x: Var, window: Sizes, strides: Sizes, padding: Sizes, dilations: Sizes, ceil: bool
) -> list[Var]:
    images = with_rank(x, axes + 2)
    if not node.wants(1) and _covers_image(images, window, padding, dilations):
        return _adaptive_max_pool(axes, node, x, [1])
    attributes = _window(axes, strides or window, padding, dilations)
    y, positions = steps.onnx_outputs(
        2, "MaxPool", images, kernel_shape=_fixed(window, axes, "the window"), ceil_mode=ceil, **attributes
    )
    return [_as_given(y, x), _as_given(positions % node.tensor(count(x.shape[-axes:]), "int64"), x)]


def _covers_image(images: Var, window: Sizes, padding: Sizes, dilations: Sizes) -> bool:
    """As in `avg_pool2d(x, x.shape[2:])`, whose window may vary."""
    is_plain = all(pad == 0 for pad in padding) and all(step == 1 for step in dilations)
    return is_plain and tuple(per_axis(window, images.ndim - 2)) == images.shape[2:]


def _average_pool(
    axes: int,
    node: Node,
    x: Var,
    window: Sizes,
    strides: Sizes,
    padding: Sizes,
    ceil: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Var:
    if not steps.is_float(x.dtype):
        raise Error("it is not supported on integers")
    images = with_rank(x, axes + 2)
    if divisor is None and _covers_image(images, window, padding, [1]):
        return x.mean(range(-axes, 0), keepdims=True)
    attributes = _window(axes, strides or window, padding, [1])
    attributes |= {"kernel_shape": _fixed(window, axes, "the window"), "ceil_mode": ceil}
    y = onnx("AveragePool", images, count_include_pad=counts_padding or divisor is not None, **attributes)
    if divisor is None:
        return _as_given(y, x)
    # Whole windows make sums of the means. Rounding up may have cut the last ones short.
    attributes |= {"ceil_mode": False}
    attributes["pads"][axes:] = [
        pad + stride - 1 for pad, stride in zip(attributes["pads"][axes:], attributes["strides"], strict=True)
    ]
    whole = onnx("AveragePool", images, count_include_pad=True, **attributes)
    for axis in range(2, y.ndim):
        whole = steps.narrow(whole, axis, 0, y.shape[axis])
    return _as_given(whole * (steps.fixed(count(attributes["kernel_shape"]), "the window") / divisor), x)


def _adaptive_pool(mode: str, axes: int, x: Var, sizes: Sizes) -> Var:
    wanted = dict(zip(range(-axes, 0), per_axis(sizes, axes), strict=True))
    changed = [axis for axis, size in wanted.items() if size != x.shape[axis]]
    if all(wanted[axis] == 1 for axis in changed):
        return (x.max if mode == "max" else x.mean)(changed, keepdims=True) if changed else x
    out_shape = vector(x.graph, _fixed(sizes, axes, "the size of the result"))
    return _as_given(ops.adaptive_pooling(with_rank(x, axes + 2), out_shape, mode=mode), x)


def _adaptive_average_pool(axes: int, node: Node, x: Var, sizes: Sizes) -> Var:
    return _adaptive_pool("average", axes, x, sizes)


def _adaptive_max_pool(axes: int, node: Node, x: Var, sizes: Sizes) -> list[Var]:
    if node.wants(1):
        raise Error("the indices of the maxima are not supported")
    return [_adaptive_pool("max", axes, x, sizes)]


for _axes in (2, 3):
    lowers(f"max_pool{_axes}d_with_indices")(partial(_max_pool, _axes))
    lowers(f"avg_pool{_axes}d")(partial(_average_pool, _axes))
    lowers(f"_adaptive_avg_pool{_axes}d", f"adaptive_avg_pool{_axes}d")(
        partial(_adaptive_average_pool, _axes)
    )
    lowers(f"adaptive_max_pool{_axes}d")(partial(_adaptive_max_pool, _axes))


@lowers("im2col")
def to_patches(node: Node, x: Var, window: Sizes, dilations: Sizes, padding: Sizes, strides: Sizes) -> Var:
    param = _window(2, strides, padding, dilations)
    pads = param.pop("pads")[:2]
    patches = ops.images2_neibs(
        with_rank(x, 4), window=_fixed(window, 2, "the window"), pads_begin=pads, pads_end=pads, **param
    )
    _, channels, rows, columns, height, width = patches.shape
    return patches.transpose(0, 1, 4, 5, 2, 3).reshape(
        *x.shape[:-3], channels * height * width, rows * columns
    )


@lowers("col2im")
def from_patches(
    node: Node, x: Var, size: Sizes, window: Sizes, dilations: Sizes, padding: Sizes, strides: Sizes
) -> Var:
    shapes = (vector(node.graph, per_axis(each, 2)) for each in (size, window))
    y = onnx("Col2Im", with_rank(x, 3), *shapes, **_window(2, strides, padding, dilations))
    return y.reshape(*x.shape[:-2], *y.shape[1:])
