"""bfloat16, int16, uint16, uint32 and uint64, against NumPy and over their whole ranges."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from one_node import Fed, Node, on_every_device
from onnx import helper

import graven
from graven import backend
from harness import graven as command
from harness import onnx_model, random, relative_error

BFLOAT16 = ml_dtypes.bfloat16
INTEGERS = [np.int16, np.uint16, np.uint32, np.uint64]
ROWS = np.array([[5], [0], [5]])


def any_bits(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def check_exactly(device, op, operands, expected, **attributes):
    """As inputs, and as constants that are folded."""
    for given in ([Fed(operands[0]), *operands[1:]], operands):
        actual = Node(op, *given, opset=26, **attributes).run(device)[0]
        np.testing.assert_array_equal(actual, expected, err_msg=op, strict=True)


@on_every_device
@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_and_compare_in_their_own_type(device, dtype):
    a, b = any_bits(dtype, 6, 7), any_bits(dtype, 6, 7, seed=1)
    small = (b % 5 + 1).astype(dtype)
    scattered = a.copy()
    np.maximum.at(scattered, ROWS[:, 0], b[:3])
    for op, operands, expected, attributes in [
        ("Add", [a, b], a + b, {}),
        ("Mul", [a, b], a * b, {}),
        ("Div", [a, small], (a - np.fmod(a, small)) // small, {}),
        ("Mod", [a, b], a % b, {}),
        ("Pow", [a, small], a**small, {}),
        ("Less", [a, b], a < b, {}),
        ("Max", [a, b], np.maximum(a, b), {}),
        ("Clip", [a, b[0, 0]], np.maximum(a, b[0, 0]), {}),
        ("Abs", [a], np.abs(a), {}),
        ("Sign", [a], np.sign(a), {}),
        ("BitShift", [a, small], a >> small, {"direction": "RIGHT"}),
        ("MatMul", [a, b.T.copy()], a @ b.T, {}),
        ("ReduceSum", [a, [1]], a.sum(1, dtype, keepdims=True), {}),
        ("ReduceMin", [a, [1]], a.min(1, keepdims=True), {}),
        ("CumSum", [a, 1], a.cumsum(1, dtype), {}),
        ("ArgMax", [a], a.argmax(0, keepdims=True), {}),
        ("Unique", [a], np.unique(a), {}),
        ("ScatterND", [a, ROWS, b[:3]], scattered, {"reduction": "max"}),
        ("Transpose", [a], a.T, {}),
        ("Pad", [a, [1, 0, 0, 2], b[0, 0]], np.pad(a, [(1, 0), (0, 2)], constant_values=b[0, 0]), {}),
        ("Cast", [a], a.astype(np.float64), {"to": code_of(np.float64)}),
        ("Cast", [(a >> 12 << 12).astype(np.float64)], a >> 12 << 12, {"to": code_of(dtype)}),
    ]:
        check_exactly(device, op, operands, expected, **attributes)


@on_every_device
def test_every_bfloat16_survives_a_cast_and_float32_rounds_to_it(device):
    every = np.arange(2**16).astype(np.uint16).view(BFLOAT16)
    check_exactly(device, "Cast", [every], every.astype(np.float32), to=code_of(np.float32))
    check_exactly(device, "BitCast", [every], every.view(np.int16), to=code_of(np.int16))
    x = any_bits(np.uint32, 50000).view(np.float32)
    x = x[~np.isnan(x)]
    check_exactly(device, "Cast", [x], x.astype(BFLOAT16), to=code_of(BFLOAT16))


@on_every_device
@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        ("Gemm", [(5, 300), (300, 7), (7,)]),
        ("Conv", [(1, 8, 9, 9), (4, 8, 3, 3), (4,)]),
        ("LayerNormalization", [(5, 64), (64,)]),
        ("Softmax", [(5, 64)]),
        ("Attention", [(1, 2, 5, 8)] * 3),
        ("DFT", [(2, 30, 1)]),
    ],
)
def test_bfloat16_layers_round_once(device, op, shapes):
    x, *weights = (random(*shape).astype(BFLOAT16) for shape in shapes)
    [y] = Node(op, Fed(x), *weights, opset=24).run(device)
    [wide] = Node(op, Fed(x.astype("f")), *(w.astype("f") for w in weights), opset=24).reference(1)
    assert y.dtype == BFLOAT16
    assert relative_error(y.astype("f"), wide) < 2**-8


@pytest.mark.parametrize("dtype", [*INTEGERS, BFLOAT16])
def test_typed_fields_npy_files_and_the_commands(tmp_path, dtype):
    x = (random(2, 3) if dtype is BFLOAT16 else any_bits(dtype, 2, 3)).astype(dtype)
    model = Node("Max", Fed(x), x[0]).model()
    model.graph.initializer[0].CopyFrom(helper.make_tensor("x1", code_of(dtype), [3], x[0], raw=False))
    onnx.save(model, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", x)
    given = f"x0={tmp_path}/x.npy"
    command("compile", tmp_path / "m.onnx", "-o", tmp_path / "m.gvn")
    command("verify", tmp_path / "m.onnx", "-i", given)
    command("run", tmp_path / "m.gvn", "-i", given, "-o", tmp_path / "y")
    assert np.load(tmp_path / "y/output_0.npy").tobytes() == np.maximum(x, x[0]).tobytes()
    assert np.dtype(dtype).name in command("inspect", tmp_path / "m.gvn").stdout


def test_bfloat16_in_the_python_builder(tmp_path):
    graph = graven.Graph()
    graph.output("y", graph.input("x", [2, 2], "bfloat16") * 2 + np.array([1, 0.5], BFLOAT16))
    graven.compile(graph, tmp_path / "m.gvn")
    model = graven.load(tmp_path / "m.gvn")
    assert model.inputs[0].dtype == BFLOAT16
    for x in ([[1, 2], [3, 4]], np.array([[1, 3], [2, 4]], BFLOAT16).T):
        assert model.run({"x": x})["y"].tolist() == [[3, 4.5], [7, 8.5]]
    with pytest.raises(graven.Error, match="is uint16, but the model takes bfloat16"):
        model.run({"x": np.ones((2, 2), np.uint16)})


@on_every_device
@pytest.mark.parametrize("dtype", [np.int16, np.uint16])
def test_16_bit_quantisation_saturates(device, dtype):
    node = Node("QuantizeLinear", Fed(random(4, 50) * 3000), np.float32(0.125), dtype(300))
    np.testing.assert_array_equal(node.run(device)[0], node.reference(1)[0], strict=True)


def test_an_extent_wraps_in_a_rare_type():
    nodes = [
        helper.make_node("Shape", ["x0"], ["shape"]),
        helper.make_node("Cast", ["shape"], ["narrow"], to=code_of(np.uint32)),
        helper.make_node("Sub", ["narrow", "x1"], ["wrapped"]),
        helper.make_node("Cast", ["wrapped"], ["y0"], to=code_of(np.int64)),
    ]
    model = Node("Sub", Fed(random(3)), np.uint32([4])).model(symbolic=True)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    assert backend.prepare(model).run([random(3)])[0] == 2**32 - 1


@on_every_device
def test_rare_types_in_the_body_of_a_loop(device):
    text = """g (int64 n, uint16[2] u, bfloat16[1, 2] b) => (uint16[2] v, bfloat16[1, 2] c) {
        v, c = Loop(n, "", u, b) <body = f (int64 i, bool go, uint16[2] x, bfloat16[1, 2] y)
            => (bool on, uint16[2] p, bfloat16[1, 2] q) {
            on = Identity(go)
            largest = ReduceMax(x)  p = Add(x, largest)
            total = ReduceSum(y)  q = Add(y, total)
        }>
    }"""
    model = backend.prepare(onnx_model(text), device)
    v, c = model.run([np.int64(2), np.uint16([40000, 1]), np.array([[1, 2]], BFLOAT16)])
    assert (v.tolist(), c.tolist()) == ([54465, 14466], [[13, 14]])


def test_the_mean_of_a_scatter_keeps_the_top_bit_of_uint64():
    x, updates = np.uint64([2**64 - 2]), np.uint64([2**62])
    [y] = Node("ScatterElements", Fed(x), [0], updates, opset=29, reduction="mean").run()
    assert y.tolist() == [(2**64 - 2 + 2**62) // 2]
