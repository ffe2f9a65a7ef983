"""What ONNX's node tests leave out: symbolic shapes, edge cases, and faults that runtimes have shipped."""

import itertools

import numpy as np
import pytest
from one_node import Fed, Node

import graven
from harness import random

LEAST, MOST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("step", [1, 2, -1, -3, LEAST, MOST])
def test_slice_clamps_its_bounds_in_either_direction(step):
    x = random(5, 2)
    for start, end in itertools.product([-5, -1, 0, 3, 9, MOST], [LEAST, -9, -2, 0, 4, MOST]):
        Node("Slice", Fed(x), ints(start), ints(end), ints(0), ints(step)).check(x[start:end:step])


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad_crops_first_and_may_exceed_the_input(mode):
    x = random(2, 3, 5)
    expected = np.pad(x[:, :, 1:], [(0, 0), (7, 1), (0, 9)], mode)
    Node("Pad", Fed(x), ints(0, 7, -1, 0, 1, 9), mode=mode).check(expected)


@pytest.mark.parametrize(("include", "pad"), list(itertools.product([0, 1], [0, 1])))
def test_an_average_never_counts_cells_beyond_the_padding(include, pad):
    x = random(1, 2, 6)
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad)], constant_values=0 if include else np.nan)
    expected = np.stack([np.nanmean(padded[..., i : i + 3], -1) for i in range(0, 5 + 2 * pad, 2)], -1)
    window = {"kernel_shape": [3], "strides": [2], "pads": [pad, pad], "ceil_mode": 1}
    Node("AveragePool", Fed(x), count_include_pad=include, **window).check(expected)
    if include:
        norms = [np.linalg.norm(padded[..., i : i + 3], axis=-1) for i in range(0, 5 + 2 * pad, 2)]
        Node("LpPool", Fed(x), **window).check(np.stack(norms, -1))


@pytest.mark.parametrize(("low", "high"), [(None, 1), (-1, None), (None, None), (2, 1)])
def test_an_absent_bound_of_clip_is_no_bound(low, high):
    x = floats(-np.inf, -3e38, -2, 0, 2, 3e38, np.inf, np.nan)
    expected = np.minimum(np.maximum(x, -np.inf if low is None else low), np.inf if high is None else high)
    Node("Clip", Fed(x), *(None if b is None else np.float32(b) for b in (low, high))).check(expected)
    attributes = {name: float(b) for name, b in (("min", low), ("max", high)) if b is not None}
    Node("Clip", Fed(x), opset=10, **attributes).check(expected)


@pytest.mark.parametrize(
    ("op", "attributes", "below", "above"),
    [
        ("Sigmoid", {}, 0, 1),
        ("Tanh", {}, -1, 1),
        ("Erf", {}, -1, 1),
        ("Elu", {}, -1, None),
        ("Celu", {"alpha": 2.0}, -2, None),
        ("Gelu", {}, 0, None),
        ("Gelu", {"approximate": "tanh"}, 0, None),
        ("Softplus", {}, 0, None),
        ("Mish", {}, 0, None),
        ("HardSwish", {}, 0, None),
    ],
)
def test_activations_saturate(op, attributes, below, above):
    large = floats(90, 1e3, 1e13, 3e38)
    expected = np.concatenate([np.full(4, below), large if above is None else np.full(4, above)])
    Node(op, Fed(np.concatenate([-large, large])), **attributes).check(expected)


def test_log_sum_exp_does_not_overflow():
    x = floats([1000, 1000], [-np.inf, -np.inf], [np.inf, 0])
    Node("ReduceLogSumExp", Fed(x), ints(1), keepdims=0).check([1000 + np.log(2), -np.inf, np.inf])


@pytest.mark.parametrize("opset", [7, 11, 13])
def test_softmax_and_its_kin_flatten_before_opset_13(opset):
    x = random(2, 3, 4)
    axes = (1, 2) if opset < 13 else 1
    softmax = np.exp(x) / np.exp(x).sum(axes, keepdims=True)
    Node("Softmax", Fed(x), axis=1, opset=opset).check(softmax)
    Node("LogSoftmax", Fed(x), axis=1, opset=opset).check(np.log(softmax))
    Node("Hardmax", Fed(x), axis=1, opset=opset).check(x == x.max(axes, keepdims=True))


@pytest.mark.parametrize(("mode", "stride"), list(itertools.product(["SAME_UPPER", "SAME_LOWER"], [1, 2, 3])))
def test_same_padding_counts_the_dilation(mode, stride):
    x, w = random(1, 2, 8), random(3, 2, 4)
    cells = -(-8 // stride)
    total = (cells - 1) * stride + 10 - 8
    before = (total + (mode == "SAME_LOWER")) // 2
    padded = np.pad(x, [(0, 0), (0, 0), (before, total - before)], constant_values=np.nan)
    windows = np.stack([padded[..., i * stride : i * stride + 10 : 3] for i in range(cells)], 2)
    window = {"auto_pad": mode, "dilations": [3], "strides": [stride]}
    Node("Conv", Fed(x), w, **window).check(np.einsum("ncik,ock->noi", np.nan_to_num(windows), w))
    Node("MaxPool", Fed(x), kernel_shape=[4], **window).check(np.nanmax(windows, -1))


@pytest.mark.parametrize(
    ("groups", "pad", "extra", "dilation"), list(itertools.product([1, 2, 4], [0, 1], [0, 2], [1, 2]))
)
def test_conv_transpose(groups, pad, extra, dilation):
    x, w, bias = random(2, 4, 5), random(4, 4 // groups, 2), random(4)
    full = np.zeros((2, groups, 4 // groups, 13 + dilation + extra))
    for tap in range(2):
        terms = np.einsum(
            "ngci,gco->ngoi", x.reshape(2, groups, -1, 5), w[..., tap].reshape(groups, -1, 4 // groups)
        )
        full[..., tap * dilation : tap * dilation + 13 : 3] += terms
    expected = full.reshape(2, 4, -1)[..., pad : full.shape[-1] - pad] + bias[:, None]
    window = {"strides": [3], "dilations": [dilation], "pads": [pad, pad], "output_padding": [extra]}
    Node("ConvTranspose", Fed(x), w, bias, group=groups, **window).check(expected)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "alignment", ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
def test_resize(mode, alignment):
    x = Fed(random(4, 6))
    attributes = {"mode": mode, "coordinate_transformation_mode": alignment}
    Node("Resize", x, None, floats(2, 0.5), **attributes).check()
    Node("Resize", x, None, None, ints(3, 11), antialias=int(mode != "nearest"), **attributes).check()


@pytest.mark.parametrize("scale", [2, 0.5])
def test_cubic_resize_of_bytes_rounds_and_clamps_only_its_result(scale):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 6, 8, 3), np.uint8)
    Node("Resize", Fed(pixels), None, floats(1, scale, scale, 1), mode="cubic").check()


def test_shrinking_aligns_the_corners_of_the_rounded_extent():
    corners = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    Node("Resize", Fed(floats(0, 1, 2, 3, 4, 5)), None, floats(0.6), **corners).check([0, 2.5, 5])


def test_resize_is_not_thrown_off_by_rounding_in_its_scale():
    x = np.arange(10, dtype=np.float32)
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    Node("Resize", Fed(x), None, floats(0.7), **nearest).check(np.arange(7) * 10 // 7)
    Node("Resize", Fed(x), None, floats(0.6), **nearest).check(np.arange(6) * 10 // 6)
    # Pixel 19 lies halfway between 14 and 15.
    Node("Resize", Fed(np.arange(20, dtype=np.float32)), None, floats(1.3)).check(
        (np.arange(26) * 10 + 4) // 13
    )
    Node("Resize", Fed(x), floats(0.6), opset=10).check([0, 2, 4, 5, 7, 9])
    Node("Upsample", Fed(x), scales=[1.5], opset=7).check(np.arange(15) * 2 // 3)


@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    [("RNN", 1, {}), ("GRU", 3, {}), ("GRU", 3, {"linear_before_reset": 1}), ("LSTM", 4, {})],
)
def test_each_sample_of_a_recurrent_layer_stops_at_its_length(op, gates, attributes):
    """The oracle runs each sample and direction by itself, forwards."""
    lengths, states = np.array([4, 1, 3], np.int32), 2 if op == "LSTM" else 1
    x, initial = random(4, 3, 2), random(states, 2, 3, 5)
    weights = random(2, gates * 5, 2), random(2, gates * 5, 5), random(2, gates * 10)
    y, final = np.zeros((4, 2, 3, 5)), np.zeros_like(initial)
    for (sample, length), direction in itertools.product(enumerate(lengths), range(2)):
        order = np.arange(length)[:: 1 - 2 * direction]
        own = [w[[direction]] for w in weights]
        start = initial[:, direction, sample].reshape(states, 1, 1, 5)
        alone = Node(
            op, x[order, sample, None], *own, None, *start, hidden_size=5, outputs=1 + states, **attributes
        )
        steps, *last = alone.run()
        np.testing.assert_allclose(steps, alone.reference(outputs=1)[0], atol=1e-5)
        y[order, direction, sample], final[:, direction, sample] = (
            steps[:, 0, 0],
            np.reshape(last, (states, 5)),
        )
    operands = Fed(x), *weights, Fed(lengths), *map(Fed, initial)
    Node(op, *operands, direction="bidirectional", outputs=1 + states, **attributes).check(y, *final)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhid,bhjd->bihj", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ab,bc,cd", [(2, 3), (3, 4), (4, 5)]),
        ("...ij,j...->...i", [(2, 1, 3, 4), (4, 5)]),
        ("abc,Db->", [(2, 3, 4), (5, 3)]),
        ("ij,jk->ik", [(2, 1), (3, 4)]),
        ("b,Ba", [(2,), (3, 4)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [random(*shape) for shape in shapes]
    Node("Einsum", *map(Fed, operands), equation=equation).check(np.einsum(equation, *operands))


def test_einsum_takes_diagonals():
    x = random(3, 2, 3, 2, 3)
    Node("Einsum", Fed(x, *range(5)), equation="ijiji->ji").check(np.einsum("ijiji->ji", x))


EMPTY = random(2, 0, 3)


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (Node("Concat", Fed(EMPTY), Fed(random(2, 1, 3)), axis=1), random(2, 1, 3)),
        (Node("MatMul", Fed(random(4, 0)), Fed(EMPTY)), np.zeros((2, 4, 3))),
        (Node("ReduceProd", Fed(EMPTY), ints(1), keepdims=0), np.ones((2, 3))),
        (Node("Pad", Fed(EMPTY), ints(0, 1, 0, 0, 1, 0), np.float32(7)), np.full((2, 2, 3), 7)),
        (Node("Gather", Fed(random(2, 4, 3)), Fed(ints()), axis=1), EMPTY),
        (Node("ScatterND", Fed(random(3)), Fed(ints().reshape(0, 1), 1), Fed(random(0))), random(3)),
        (Node("Slice", Fed(EMPTY), ints(-1), ints(LEAST), ints(1), ints(-1)), EMPTY),
        (Node("Tile", Fed(random(2, 5, 3)), ints(1, 0, 1)), EMPTY),
        (Node("Softmax", Fed(EMPTY), axis=1), EMPTY),
        (Node("NonZero", Fed(EMPTY)), np.zeros((3, 0))),
        (Node("NonZero", Fed(np.zeros((4, 2), bool))), np.zeros((2, 0))),
        (Node("NonMaxSuppression", Fed(random(1, 0, 4)), Fed(random(1, 2, 0)), ints(5)), np.zeros((0, 3))),
    ],
    ids=lambda value: value.proto.op_type if isinstance(value, Node) else "",
)
def test_empty_tensors(node, expected):
    node.check(expected)


@pytest.mark.parametrize("given", [Fed, np.asarray])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32, np.int64])
def test_an_integer_exponent_keeps_its_parity(dtype, given):
    exponents = ints(2049, 2**24 + 1, 2**32, 2**53 + 1, MOST, -MOST, LEAST, -3, 0)
    Node("Pow", Fed(np.array([-1], dtype)), given(exponents)).check(np.where(exponents % 2, -1, 1))


@pytest.mark.parametrize("given", [Fed, np.asarray])
def test_integer_powers_are_exact(given):
    near_one = np.float32(1) - np.float32(2**-24)
    exponents = ints(2**24 + 1, -3, -1, 2**40 + 1)
    Node("Pow", Fed(floats(-near_one, -2, -0.0, -2)), given(exponents)).check(
        [-(float(near_one) ** (2**24 + 1)), -0.125, -np.inf, -np.inf]
    )
    assert Node("Pow", Fed(ints(3)), given(np.array([39], np.int32))).run()[0].tolist() == [3**39]
    assert Node("Pow", Fed(np.zeros(1, np.int32)), given(ints(2**32))).run()[0].tolist() == [0]


@pytest.mark.parametrize("given", [Fed, np.asarray])
@pytest.mark.parametrize(
    ("dtype", "bounds"),
    [
        (np.int32, (-(2**31), 2**31 - 1, 10**9)),
        (np.int32, (2**31 - 1, -(2**31), -(2**31))),
        (np.int32, (2**31 - 1, -(2**31), 1)),
        (np.int64, (LEAST, MOST, 2**62 + 1)),
        (np.int64, (MOST, LEAST, LEAST)),
        (np.int64, (MOST, LEAST, 1)),
        (np.int64, (LEAST + 2, LEAST, -1)),
        (np.int64, (0, 2**61 + 1, 2**60)),
        (np.int64, (-7, -1, 3)),
        (np.float16, (-60000, 60000, 20000)),
        (np.float32, (-3 * 2**126, 3 * 2**126, 2**127)),
    ],
)
def test_range_does_not_wrap(dtype, bounds, given):
    node = Node("Range", *(given(np.array(bound, dtype)) for bound in bounds), opset=27)
    assert node.run()[0].tolist() == list(range(*bounds))


@pytest.mark.parametrize(("given", "cause"), [(np.asarray, "delta is 0"), (Fed, "-1")])
def test_range_refuses_a_delta_of_zero(given, cause):
    with pytest.raises(graven.Error, match=cause):
        Node("Range", np.int64(0), np.int64(3), given(np.array(0))).run()


def test_a_zero_of_mod_has_the_sign_of_the_divisor():
    (y,) = Node("Mod", Fed(floats(-4, 4, 0, -0.0)), Fed(floats(2, -2, -np.inf, 3)), opset=28).run()
    assert y.tobytes() == floats(0, -0.0, -0.0, 0).tobytes()


@pytest.mark.parametrize("size", [2.0**-140, 1e-30, 1, 1e30])
def test_norms_take_values_whose_squares_are_out_of_range(size):
    x = floats([3, -4], [0, 0]) * np.float32(size)
    Node("LpNormalization", Fed(x)).check([[0.6, -0.8], [0, 0]])
    np.testing.assert_allclose(Node("ReduceL2", Fed(x), ints(1)).run()[0], [[5 * size], [0]], rtol=1e-6)


def test_log1p_is_accurate_at_every_size():
    sizes = np.geomspace(1e-44, 1e38, 200, dtype=np.float32)
    x = np.concatenate([sizes, -sizes[sizes < 1]])
    np.testing.assert_allclose(Node("Log1p", Fed(x), opset=29).run()[0], np.log1p(x), rtol=1e-6)


def test_a_scattered_mean_does_not_overflow():
    def mean(x, updates):
        indices = ints(*[0] * len(updates))
        return (
            Node("ScatterElements", Fed(x), indices, Fed(updates), reduction="mean", opset=29)
            .run()[0]
            .tolist()
        )

    assert mean(ints(MOST, 5), ints(MOST, MOST - 4)) == [MOST - 2, 5]
    assert mean(ints(LEAST), ints(LEAST, -2)) == [(2 * LEAST - 2) // 3]
    assert mean(np.array([1e308]), np.array([1e308])) == [1e308]


def test_a_crop_may_reach_into_a_constant_border():
    Node("Pad", Fed(random(3)), ints(-4, 3), np.float32(7)).check([7, 7])


def test_a_scalar_has_no_coordinates():
    Node("NonZero", Fed(np.array(2.0))).check(np.zeros((0, 1)))


def test_sizes_may_come_from_data():
    x = np.round(random(3, 40))
    order = np.argsort(-x, kind="stable")[:, :9]
    Node("TopK", Fed(x), Fed(ints(9), 0), outputs=2).check(np.take_along_axis(x, order, 1), order)
    Node("NonZero", Fed(x)).check(np.nonzero(x))
    Node("Range", np.int64(9), Fed(np.array(-2)), np.int64(-3)).check([9, 6, 3, 0])
    Node("Expand", Fed(x), Fed(ints(2, 1, 1), 0)).check([x, x])


@pytest.mark.parametrize(
    "node",
    [
        Node("Gather", Fed(random(3, 2)), Fed(ints(0, 3))),
        Node("Gather", Fed(random(0, 2)), Fed(ints(0))),
        Node("GatherElements", Fed(random(3)), Fed(ints(-4))),
        Node("GatherND", Fed(random(3, 2)), Fed(ints([0, 2]))),
        Node("ScatterND", Fed(random(3)), Fed(ints([MOST])), random(1)),
        Node("ScatterElements", Fed(random(3)), Fed(ints(LEAST)), random(1)),
        Node("RoiAlign", Fed(random(1, 1, 4, 4)), floats([0, 0, 2, 2]), Fed(ints(1))),
        Node("RNN", Fed(random(2, 1, 3)), random(1, 4, 3), random(1, 4, 4), None, np.array([3], np.int32)),
    ],
    ids=lambda node: node.proto.op_type,
)
def test_an_index_out_of_range_is_an_error(node):
    with pytest.raises(graven.Error, match="out of range"):
        node.run()
