import itertools

import numpy as np
import pytest
from beside_onnx_runtime import check, compiled
from one_node import on_every_device

import graven
from harness import random

X = random(2, 3, 4)


@on_every_device
def test_slice(device):
    text = """g (float[n, 3, 4] x, int64[2] s, int64[2] e, int64[2] a, int64[2] t)
        => (y) { y = Slice(x, s, e, a, t) }"""
    bounds = [-(2**63), -9, -2, 0, 1, 3, 9]
    feeds = [
        {"x": X, "s": [start, 0], "e": [end, 2**63 - 1], "a": axes, "t": [step, 1]}
        for start, end, step in itertools.product(bounds, bounds, [1, 2, -1, -3])
        for axes in ([-1, 0], [1, 2])
    ]
    model = check(text, *feeds, device=device)
    with pytest.raises(graven.Error):
        model.run(feeds[0] | {"t": [0, 1]})


def test_what_is_known_of_a_list_stays_known():
    text = """g (float[n, 3, 4] x, int64[1] k) => (y)
        <int64[2] s = {0, 1}, int64[1] e = {3}, int64[1] rest = {-1}> {
        ends = Concat<axis = 0>(k, e)  part = Slice(x, s, ends)
        rows = Shape<end = 1>(part)  shape = Concat<axis = 0>(rows, rest)  y = Reshape(part, shape)
    }"""
    model = check(text, {"x": X, "k": [1]}, {"x": X, "k": [7]})
    assert model.outputs[0].shape[1] == 8


@on_every_device
def test_reshape(device):
    text = "g (float[n, 3, 4] x, int64[3] s) => (y) { y = Reshape(x, s) }"
    shapes = [[4, 3, 2], [0, -1, 2], [-1, 0, 0], [1, 1, -1]]
    model = check(text, *({"x": X, "s": shape} for shape in shapes), device=device)
    for shape in ([5, -1, 1], [-1, -1, 2], [-2, 3, -4], [2, 3, 5]):
        with pytest.raises(graven.Error):
            model.run({"x": X, "s": shape})


@pytest.mark.parametrize(
    "element",
    [
        "few = Less(n, four)  rows = Where(few, rest, four)",
        "less = Sub(n, four)  rows = Sign(less)",
        "rows = Mod(n, four)",
        "less = Sub(n, four)  rows = Max(less, rest)",
    ],
)
def test_an_element_from_shapes_may_turn_minus_one_or_zero(element):
    columns = "rest" if "Mod" in element else "six"
    text = f"""g (float[n, 2, 3] x) => (y)
        <int64[1] four = {{4}}, int64[1] rest = {{-1}}, int64[1] six = {{6}}> {{
        n = Shape<end = 1>(x)  {element}  shape = Concat<axis = 0>(rows, {columns})  y = Reshape(x, shape)
    }}"""
    check(text, *({"x": random(n, 2, 3)} for n in (1, 2, 3, 4)))


@on_every_device
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_pad(device, mode):
    text = f'g (float[n, 3, 4] x, int64[4] p, int64[2] a) => (y) {{ y = Pad<mode = "{mode}">(x, p, "", a) }}'
    pads = [[1, 2, 0, 1], [0, 0, 0, 0], [-1, 1, 0, -1]]
    check(
        text, *({"x": X, "p": each, "a": axes} for each in pads for axes in ([1, 2], [-1, 1])), device=device
    )


@on_every_device
def test_split_and_tile(device):
    text = """g (float[n, 3, 4] x, int64[2] s, int64[3] r)
        => (a, y) { a, b = Split<axis = 2>(x, s)  y = Tile(b, r) }"""
    model = check(
        text, {"x": X, "s": [1, 3], "r": [2, 1, 3]}, {"x": X, "s": [0, 4], "r": [1, 2, 1]}, device=device
    )
    with pytest.raises(graven.Error):
        model.run({"x": X, "s": [1, 2], "r": [1, 1, 1]})


@on_every_device
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_by_scales_from_data(device, mode):
    text = f"""g (float[1, 2, h, w] x, float[2] s) => (y) <float[2] ones = {{1, 1}}> {{
        scales = Concat<axis = 0>(ones, s)  y = Resize<mode = "{mode}">(x, "", scales)
    }}"""
    feeds = [{"x": random(1, 2, 9, 10), "s": np.float32(s)} for s in ([2, 1.3], [0.7, 0.45], [1, 3.14])]
    assert check(text, *feeds, device=device).outputs[0].shape[:2] == (1, 2)


def test_resize_by_scales_from_two_shapes():
    text = """g (float[1, 2, h, w] x, float[1, 2, u, v] z) => (y) {
        from = Shape(x)  to = Shape(z)  a = Cast<to = 1>(from)  b = Cast<to = 1>(to)  scales = Div(b, a)
        y = Resize<mode = "linear">(x, "", scales)
    }"""
    check(text, *({"x": random(1, 2, 6, 7), "z": random(1, 2, *size)} for size in ((9, 20), (4, 3))))


@pytest.mark.parametrize("operator", ["Sign", "Sqrt", "Round", "Log", "Softplus", "Erf"])
def test_any_operator_may_compute_a_size_from_shapes(operator):
    text = f"""g (float[n] x) => (y) <float share = {{0.7}}, int64[1] start = {{0}}> {{
        n = Shape(x)  real = Cast<to = 1>(n)  scaled = Mul(real, share)  size = {operator}(scaled)
        end = Cast<to = 7>(size)  y = Slice(x, start, end)
    }}"""
    check(text, *({"x": random(n)} for n in (2, 10, 37)))


def test_a_squeeze_without_axes_keeps_an_extent_from_data():
    model = check(
        "g (float[n] x) => (y) { found = NonZero(x)  y = Squeeze(found) }", {"x": np.float32([1, 0, 2])}
    )
    with pytest.raises(graven.Error, match="its rank depends on whether"):
        model.run({"x": [0, 3]})


def test_a_refusal_names_the_input_at_fault():
    text = """g (float[2, 3] x, int64[1] k, int64[2, 2] big) => (y, z) {
        axes = Abs(k)  y = ReduceSum(x, axes)
        top = ReduceMax(big, k0)  z = CumSum(x, top)  k0 = Constant<value_ints = [0, 1]>()
    }"""
    with pytest.raises(graven.Error) as refusal:
        compiled(text)
    assert "input 1 ('axes') must be known at compile time; compile with --freeze k=FILE.npy" in str(
        refusal.value
    )
    assert "it depends on the values of the input 'big'" in str(refusal.value)


def test_the_bounds_of_a_slice_may_be_slices_by_data():
    """As PyTorch exports an EmbeddingBag."""
    text = """g (float[n, 2] x, int64[m] offsets, int64[1] i, int64[1] j) => (y) <int64[1] one = {1}> {
        k = Add(j, one)  start = Slice(offsets, i, j)  end = Slice(offsets, j, k)  y = Slice(x, start, end)
    }"""
    feeds = {"x": random(6, 2), "offsets": [0, 1, 4, 6]}
    model = check(text, *(feeds | {"i": [i], "j": [i + 1]} for i in range(3)))
    with pytest.raises(graven.Error, match=r"vary in length|cannot reshape"):
        model.run(feeds | {"i": [0], "j": [2]})
