"""Interpolation."""

import math
from functools import partial
from typing import Any

import numpy as np

from ... import ops
from ..._core import least
from ..._graph import Var
from .. import _steps as steps
from .._node import Node, lowers
from .._steps import Extent, Scalar, cast

_LARGEST_EXACT_FACTOR = 40  # float32 rounds 41 * (1 / 41) to less than 1.
_SMALL_IMAGE = 128  # The height plus the width up to which PyTorch's CPU takes another kernel.


def _nearest(
    node: Node, x: Var, axis: int, sizes: list[Extent], scale: float | None, is_centered: bool
) -> Var:
    """PyTorch finds each pixel in float32, so it may take another one than exact arithmetic does."""
    extent, size = x.shape[axis], sizes[axis - 2]
    factor = size // extent if extent != 0 else 0
    is_whole = isinstance(factor, int) and 0 < factor <= _LARGEST_EXACT_FACTOR and size == extent * factor
    if is_whole and scale in (None, factor):
        param = {"interpolation": "nearest", "alignment": "asymmetric", "rounding": "down"}
        return x if factor == 1 else ops.resize(x, dims=[size], axis=axis, **param)
    step = node.tensor(extent, "float32") / node.tensor(size, "float32")
    if scale is not None:
        # In a small image, PyTorch ignores the scale where the size stays or doubles.
        is_ignored = node.tensor(False, "bool")
        if not is_centered and x.ndim == 4:
            is_small = node.tensor(sum(sizes), "int64") <= _SMALL_IMAGE
            is_ignored = is_small & (ops.equal(step, 1) | ops.equal(step, 0.5))
        step = ops.where(is_ignored, step, 1 / scale)
    positions = (steps.iota(node.graph, size, "float32") + (0.5 if is_centered else 0)) * step
    return ops.gather(x, ops.min(cast(positions, "int64"), node.tensor(extent - 1, "int64")), axis=axis)


def _filtered(
    node: Node,
    x: Var,
    axis: int,
    size: Extent,
    scale: float | None,
    corners: bool,
    kind: str,
    antialias: bool,
) -> Var:
    extent, may_ignore_scale = x.shape[axis], kind == "linear" or antialias
    if size == extent and (scale in (None, 1) or corners or may_ignore_scale):
        return x
    y: Var = ops.resize(
        x,
        dims=[size],
        axis=axis,
        interpolation=kind,
        alignment="corners" if corners else "half_pixel",
        scale=0 if corners or scale is None else scale,
        antialias=antialias,
        exclude_outside=antialias,
        cubic_coefficient=-0.5 if antialias else -0.75,
    )
    # A scale just above 1 leaves a small extent as it is, and PyTorch then copies the axis.
    if may_ignore_scale and not corners and not isinstance(size, int) and 1 < (scale or 1) < 1.5:
        length = node.tensor(extent, "int64")
        copied = ops.gather(x, ops.min(steps.iota(node.graph, size), length - 1), axis=axis)
        return ops.where(ops.equal(node.tensor(size, "int64"), length), copied, y)
    return y


def _interpolate(
    kind: str, antialias: bool, node: Node, x: Var, sizes: list[Scalar] | None, *rest: Any
) -> Var:
    """The rest is align_corners, unless it takes the nearest pixel, and then the scales, listed or apart."""
    is_nearest = kind.startswith("nearest")
    corners, scales = (False, rest) if is_nearest else (rest[0], rest[1:])
    if isinstance(scales[0], list | tuple) or len(scales) < x.ndim - 2:
        scales = scales[0] or (None,) * (x.ndim - 2)
    if sizes is None:
        sizes = [_scaled(node, extent, scale) for extent, scale in zip(x.shape[2:], scales, strict=True)]
    plan = list(zip(range(2, x.ndim), node.extents(sizes), scales, strict=True))
    # Shrinking starts at the outer axes and enlarging ends there, where whole rows move at once.
    shrinking = [step for step in plan if least(step[1], x.shape[step[0]]) == step[1]]
    y = x if is_nearest or (kind == "linear" and steps.is_float(x.dtype)) else _as_float(x)
    for axis, size, scale in shrinking + [step for step in reversed(plan) if step not in shrinking]:
        if is_nearest:
            y = _nearest(node, y, axis, node.extents(sizes), scale, kind == "nearest_exact")
        else:
            y = _filtered(node, y, axis, size, scale, corners, kind, antialias)
    return y if is_nearest or steps.is_float(x.dtype) else ops.clip(ops.round(y), 0, np.iinfo(x.dtype).max)


def _as_float(x: Var) -> Var:
    return x if x.dtype == "float64" else cast(x, "float32")


def _scaled(node: Node, extent: Extent, scale: float) -> Scalar:
    if isinstance(extent, int):
        return math.floor(extent * scale)
    return cast(node.tensor(extent, "float64") * scale, "int64")


_KINDS = {
    **{f"upsample_nearest{axes}d": ("nearest", False) for axes in (1, 2, 3)},
    **{f"_upsample_nearest_exact{axes}d": ("nearest_exact", False) for axes in (1, 2, 3)},
    **dict.fromkeys(("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"), ("linear", False)),
    "upsample_bicubic2d": ("cubic", False),
    "_upsample_bilinear2d_aa": ("linear", True),
    "_upsample_bicubic2d_aa": ("cubic", True),
}
for _name, _kind in _KINDS.items():
    lowers(_name, f"{_name}.vec")(partial(_interpolate, *_kind))


@lowers("grid_sampler_2d", "grid_sampler_3d")
def grid_sample(node: Node, x: Var, grid: Var, interpolation: int, border: int, corners: bool) -> Var:
    return ops.grid_sample(
        x,
        grid,
        interpolation=("linear", "nearest", "cubic")[interpolation],
        border=("zero", "clamp", "reflect")[border],
        align_corners=corners,
    )


@lowers("cudnn_grid_sampler")
def bilinear_grid_sample(node: Node, x: Var, grid: Var) -> Var:
    return grid_sample(node, x, grid, 0, 0, True)
