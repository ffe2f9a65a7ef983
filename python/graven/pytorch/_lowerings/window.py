"""Convolution, pooling and patches."""

from functools import partial
from typing import Any

from ... import ops
from ..._control import Iteration, while_loop
from ..._core import Error, greatest
from ..._graph import Var
from .. import _steps as steps
from .._node import Node, lowers
from .._steps import Extent, Scalar, count, onnx, per_axis, vector, with_rank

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
    attributes = _window(axes, strides, padding, dilations)
    if is_transposed:
        attributes["output_padding"] = _fixed(output_padding, axes, "the output padding")
    if isinstance(groups, int):
        return onnx("ConvTranspose" if is_transposed else "Conv", x, weight, bias, group=groups, **attributes)
    y = _by_groups(node, x, weight, node.extent(groups), is_transposed, attributes)
    return y if bias is None else y + steps.per_channel(bias, y.ndim)


def _by_groups(
    node: Node, x: Var, weight: Var, groups: Extent, is_transposed: bool, attributes: dict[str, Any]
) -> Var:
    """A filter for each sample, as in StyleGAN, makes the number of groups vary with the batch."""
    batch, channels, *image = x.shape
    filters = weight.reshape(groups, weight.shape[0] // groups, *weight.shape[1:])
    parts = x.reshape(batch, groups, channels // groups, *image)

    def step(group: Var) -> Iteration:
        operands = ops.gather(parts, group, axis=1), ops.gather(filters, group)
        return Iteration(
            collected=onnx("ConvTranspose" if is_transposed else "Conv", *operands, **attributes)
        )

    stacked = while_loop(step, [], limit=node.tensor(groups, "int64"))
    y = stacked.reshape(groups, *stacked.shape[1:]).transpose(1, 0, *range(2, stacked.ndim))
    return y.reshape(batch, groups * y.shape[2], *y.shape[3:])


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


def _pooled_along(node: Node, mode: str, x: Var, axis: int, size: Extent) -> Var:
    """For a size that varies. Each window is read as wide as the widest, and the excess is masked."""
    extent, bins = (node.tensor(each, "int64") for each in (x.shape[axis], size))
    positions = steps.unsqueeze(steps.iota(node.graph, size), 1)
    starts, ends = positions * extent / bins, ((positions + 1) * extent + bins - 1) / bins
    taps = starts + steps.iota(node.graph, (x.shape[axis] - 1) // greatest(size, 1) + 2)
    windows = ops.gather(steps.widened(x), ops.min(taps, ends - 1), axis=axis)
    if mode == "max":
        return windows.max(axis + 1)
    inner = [1] * (x.ndim - axis - 1)
    total = ops.where((taps < ends).reshape(*taps.shape, *inner), windows, 0).sum(axis + 1)
    return total / steps.cast(ends - starts, total.dtype).reshape(size, *inner)


def _adaptive_pool(node: Node, mode: str, axes: int, x: Var, sizes: Sizes) -> Var:
    wanted = dict(zip(range(-axes, 0), node.extents(per_axis(sizes, axes)), strict=True))
    changed = [axis for axis, size in wanted.items() if size != x.shape[axis]]
    if all(wanted[axis] == 1 for axis in changed):
        return (x.max if mode == "max" else x.mean)(changed, keepdims=True) if changed else x
    if not all(isinstance(size, int) for size in wanted.values()):
        for axis in changed:
            x = _pooled_along(node, mode, x, axis % x.ndim, wanted[axis])
        return x
    out_shape = vector(x.graph, list(wanted.values()))
    return _as_given(ops.adaptive_pooling(with_rank(x, axes + 2), out_shape, mode=mode), x)


def _adaptive_average_pool(axes: int, node: Node, x: Var, sizes: Sizes) -> Var:
    return _adaptive_pool(node, "average", axes, x, sizes)


def _adaptive_max_pool(axes: int, node: Node, x: Var, sizes: Sizes) -> list[Var]:
    if node.wants(1):
        raise Error("the indices of the maxima are not supported")
    return [_adaptive_pool(node, "max", axes, x, sizes)]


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
