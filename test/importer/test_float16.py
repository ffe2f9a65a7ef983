"""An operator that is spelled out in steps rounds once. The CPU widens float16, which hides the steps."""

import numpy as np
import pytest
from one_node import GPU, Fed, Node

DEVICES = ["reference", GPU]
LABELS = np.zeros(3, np.int64)


def case(op, *operands, **attributes):
    """A list is an input of the type under test."""
    return pytest.param(op, operands, attributes, id=op)


def node(op, operands, attributes, dtype):
    inputs = [Fed(np.array(x, np.float16).astype(dtype)) if isinstance(x, list) else x for x in operands]
    return Node(op, *inputs, opset=29, **attributes)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        case("AffineGrid", [[[0.001, 0, 0], [0, 1, 0]]], np.array([1, 1, 1, 40000])),
        case("Attention", [[[[300, 300]]]], [[[[300, 300], [300, 299]]]], [[[[1], [2]]]], softcap=1e6),
        case("BatchNormalization", [[[300, -300]]], [1], [0], [0], [1], training_mode=1, outputs=3),
        case("Celu", [-1e-4], alpha=1e4),
        case("DeformConv", [[[[300]]]], [[[[300]]]], [[[[0]], [[0]]]], [-60000]),
        case("Einsum", [[300]], [[300]], [[0.001]], equation="ab,bc,cd"),
        case("Einsum", [[60000, 60000]], [0.001], equation="ab,a->a"),
        case("Elu", [-1e-4], alpha=1e5),
        case("GeGLU", [-6], [60000]),
        case("Gemm", [[300]], [[300]], alpha=0.001),
        case("Gemm", [[300]], [[300]], [-60000]),
        case("Gemm", [[200]], [[200]], [-300], beta=300.0),
        case("GlobalLpPool", [[[300, 400]]]),
        case("InstanceNormalization", [[[3, -1, -1, -1, -1, -1, 1, 1]]], [40000], [-20000]),
        case("LpNormalization", [[300, 400], [3e-5, 4e-5]]),
        case("LpNormalization", [[60000, 60000]], p=1),
        case("LpPool", [[[300, 400]]], kernel_shape=[2]),
        case("Mean", [60000], [60000]),
        case("MeanVarianceNormalization", [[300, -300], [1, 1]], axes=[1]),
        case("Mish", [-16.25]),
        case("NegativeLogLikelihoodLoss", [[-30000]] * 3, LABELS),
        case("ReduceL2", [300, 400]),
        case("ReduceSumSquare", [1e-4] * 1000),
        case("Resize", [[0, 0], [65000, 0], [65000, 0], [0, 0]], None, None, np.array([1, 1]), mode="cubic"),
        case("RNN", [[[300]]], [[[300]]], [[[-300]]], None, None, [[[299]]], activations=["Relu"]),
        case("RoiAlign", [[[[0]]]] * 2049 + [[[[1]]]], [[0, 0, 1, 1]], np.array([2049])),
        case("RotaryEmbedding", [[[[40000, 40032]]]], [[[0.707]]], [[[0.707]]]),
        case("Selu", [-1], alpha=1e6, gamma=1e-3),
        case("Shrink", [1000], bias=999.9),
        case("SoftmaxCrossEntropyLoss", [[0, 30000]] * 3, LABELS),
        case("Sum", [60000], [60000], [-60000]),
        case("SwiGLU", [-25], [60000]),
        case("Swish", [-20000], alpha=0.001),
    ],
)
def test_only_the_result_is_rounded(op, operands, attributes, device):
    expected = node(op, operands, attributes, np.float32).run("reference")
    for options in ({}, {"passes": False}):
        actual = node(op, operands, attributes, np.float16).run(device, **options)
        for result, wanted in zip(actual, expected, strict=True):
            assert result.dtype == np.float16
            assert np.isfinite(result).all()
            np.testing.assert_allclose(result, wanted.astype(np.float16), rtol=2e-3, atol=1e-9)


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_a_scattered_sum_keeps_growing(device):
    ones = np.ones(4096, np.float16)
    node = Node(
        "ScatterElements", Fed(ones[:1] * 0), Fed(np.zeros(4096, np.int64)), Fed(ones), reduction="add"
    )
    assert node.run(device)[0] == 4096
