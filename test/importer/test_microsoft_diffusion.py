"""What ONNX Runtime's optimiser makes of diffusion models. Its CPU runs only their standard forms."""

import numpy as np
import pytest
from microsoft_node import Random, check_node, node, oracle
from one_node import Fed, Node


def standard(op, x, *constants, **attributes):
    one = Node(op, Fed(np.ascontiguousarray(x)), *constants, **attributes)
    return oracle(one.model(), one.feeds)[0]


def first(image):
    return image.transpose(0, 3, 1, 2)


def last(image):
    return image.transpose(0, 2, 3, 1)


def test_convolution():
    r, attributes = Random(), {"group": 2, "pads": [1, 0, 1, 2], "strides": [2, 1]}
    x, w, bias = r.fed(2, 7, 5, 8), r(6, 3, 2, 4), r(6)
    expected = last(standard("Conv", first(x.value), first(w), bias, **attributes))
    check_node(node("NhwcConv", x, w, bias, **attributes), [expected])


@pytest.mark.parametrize("activation", [0, 1])
def test_group_norm(activation):
    r = Random()
    x, affine, attributes = r.fed(2, 7, 5, 12), (r(12), r(12)), {"groups": 3, "activation": activation}

    def normalized(image):
        y = last(standard("GroupNormalization", first(image), *affine, num_groups=3))
        return y / (1 + np.exp(-y)) if activation else y

    check_node(node("GroupNorm", x, *affine, **attributes), [normalized(x.value)])
    planar = node("GroupNorm", Fed(first(x.value), 1), *affine, channels_last=0, **attributes)
    check_node(planar, [first(normalized(x.value))])
    for skip, bias in ((r(2, 7, 5, 12), r(12)), (r(2, 12), r(12))):
        total = x.value + bias + (skip if skip.ndim == 4 else skip[:, None, None])
        one = node("SkipGroupNorm", x, *affine, skip, bias, outputs=2, **attributes)
        check_node(one, [normalized(total), total])


def test_biases():
    r = Random()
    x, bias, skip = r.fed(2, 5, 12), r(12), r.fed(2, 5, 12)
    check_node(node("BiasAdd", x, bias, skip), [x.value + bias + skip.value])
    value, gate = np.split(x.value + bias, 2, -1)
    check_node(node("BiasSplitGelu", x, bias), [value * standard("Gelu", gate)])
