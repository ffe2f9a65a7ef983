"""The operators of torchvision."""

import math

from ..._graph import Var
from .. import _steps as steps
from .._node import Node, lowers
from .._steps import Scalar, onnx


@lowers("torchvision.nms")
def non_max_suppression(node: Node, boxes: Var, scores: Var, overlap: float) -> Var:
    limits = node.tensor(boxes.shape[0], "int64"), node.tensor(overlap, scores.dtype)
    rows = onnx("NonMaxSuppression", steps.with_rank(boxes, 3), steps.with_rank(scores, 3), *limits)
    return steps.narrow(rows, 1, 2, 1).reshape(rows.shape[0])


@lowers("torchvision.roi_align")
def roi_align(
    node: Node, x: Var, rois: Var, scale: float, height: Scalar, width: Scalar, samples: int, aligned: bool
) -> Var:
    return node.graph.add(
        "ROIAlign",
        x,
        rois,
        mode="average",
        border="clamp",
        spatial_scale=scale,
        offset=0.5 if aligned else 0,
        least_extent=-math.inf if aligned else 1,
        pooled_height=steps.fixed(height, "the size of the result"),
        pooled_width=steps.fixed(width, "the size of the result"),
        sample_height=max(samples, 0),
        sample_width=max(samples, 0),
    )[0]


@lowers("torchvision.roi_pool")
def roi_pool(node: Node, x: Var, rois: Var, scale: float, height: Scalar, width: Scalar) -> list[Var]:
    shape = [steps.fixed(extent, "the size of the result") for extent in (height, width)]
    return [onnx("MaxRoiPool", x, rois, pooled_shape=shape, spatial_scale=float(scale))]


@lowers("torchvision.deform_conv2d")
def deformable_convolution(
    node: Node, x: Var, weight: Var, offset: Var, mask: Var, bias: Var, *rest: int
) -> Var:
    *window, groups, _, uses_mask = rest
    strides, pads, dilations = window[:2], window[2:4], window[4:]
    attributes = {"strides": strides, "pads": pads * 2, "dilations": dilations, "group": groups}
    return onnx("DeformConv", x, weight, offset, bias, mask if uses_mask else None, **attributes)
