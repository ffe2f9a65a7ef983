"""Weights of 2, 4 or 8 bits with a scale per block."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from microsoft_node import Random, assert_close, check, check_node, check_refused, node, oracle
from one_node import Fed, Node

import graven
from harness import graven as program
from harness import onnx_model

ROWS = 37


def scales_of(r, bits, *shape):
    return r(*shape, scale=0.3 / 2**bits)


def n_bits(r, x, bits=4, block_size=32, zero_points=None, groups=None, bias=None, **attributes):
    depth = x.value.shape[-1]
    blocks = -(-depth // block_size)
    zeros = {
        "packed": r.integers(np.uint8, 0, 256, ROWS, -(-blocks * bits // 8)),
        "float": r(ROWS, blocks) + 2 ** (bits - 1),
    }
    codes = r.integers(np.uint8, 0, 256, ROWS, blocks, block_size * bits // 8)
    operands = x, codes, scales_of(r, bits, ROWS, blocks), zeros.get(zero_points), groups, bias
    return node("MatMulNBits", *operands, K=depth, N=ROWS, bits=bits, block_size=block_size, **attributes)


@pytest.mark.parametrize(
    ("bits", "zero_points"),
    [*((bits, form) for bits in (2, 4, 8) for form in (None, "packed")), (4, "float")],
)
@pytest.mark.parametrize(("shape", "block_size"), [((1, 1, 96), 32), ((2, 9, 75), 16), ((5, 200), 128)])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_matmul(bits, zero_points, shape, block_size, dtype):
    r = Random(dtype)
    check_node(n_bits(r, r.fed(*shape), bits, block_size, zero_points, bias=r(ROWS)))


@pytest.mark.parametrize("level", [0, 1, 2, 3, 4])
def test_only_the_lowest_accuracy_level_rounds_x(level, tmp_path):
    exact, case = (n_bits(Random(), Random().fed(3, 64), accuracy_level=each) for each in (0, level))
    (expected,) = oracle(exact.model(), exact.feeds)
    onnx.save(case.model(), tmp_path / "m.onnx")
    for activations in (None, "fp32"):
        graven.compile(tmp_path / "m.onnx", tmp_path / "m.gvn", activations=activations)
        (actual,) = graven.load(tmp_path / "m.gvn").run(case.feeds).values()
        may_round = level == 4 and activations is None
        assert np.linalg.norm(actual - expected) < (1e-2 if may_round else 1e-6) * np.linalg.norm(expected)


def test_blocks_in_any_order():
    """With packed zero points, ONNX Runtime 1.32 is wrong even if the order is the usual one."""
    r = Random()
    groups = np.arange(80, dtype=np.int32) // 16
    for order in (groups, r.generator.permutation(groups)):
        check_node(n_bits(r, r.fed(2, 3, 80), block_size=16, zero_points="float", groups=order))
    with pytest.raises(graven.Error, match="g_idx"):
        n_bits(r, r.fed(3, 80), block_size=16, groups=groups // 2).run()


def test_an_empty_weight_leaves_the_bias():
    r = Random()
    empty = np.zeros((0, 2, 16), np.uint8), r(0, 2)
    check("MatMulNBits", r.fed(3, 64), *empty, None, None, r(ROWS), K=64, N=ROWS, bits=4, block_size=32)


def test_other_layouts_are_refused_by_name():
    r = Random()
    for reason, attributes in [("weight_prepacked", {"weight_prepacked": 1}), ("bits is 3", {"bits": 3})]:
        with pytest.raises(graven.Error, match=reason):
            n_bits(r, r.fed(3, 64), **attributes).run()


INDICES = Fed(np.array([[4, 0, -1], [2, 99, -99]]))


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_gather_from_bytes(bits, has_zero_points, dtype):
    r = Random(dtype)
    table = r.integers(np.uint8, 0, 256, ROWS, 48 * bits // 8)
    zero_points = r.integers(np.uint8, 0, 256, ROWS, -(-3 * bits // 8)) if has_zero_points else None
    operands = table, INDICES, scales_of(r, bits, ROWS, 3), zero_points
    check("GatherBlockQuantized", *operands, bits=bits, block_size=16)


def narrow(r, dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return r.integers(dtype, limits.min, limits.max + 1, *shape)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(
    ("shape", "gather_axis", "quantize_axis"), [((7, 41), 0, 1), ((35, 5, 3), 1, 0), ((5, 3, 20), -1, 2)]
)
def test_gather_from_four_bits(dtype, has_zero_points, shape, gather_axis, quantize_axis):
    r = Random()
    blocks = [-(-extent // 16) if axis == quantize_axis else extent for axis, extent in enumerate(shape)]
    zero_points = narrow(r, dtype, *blocks) if has_zero_points else None
    operands = narrow(r, dtype, *shape), INDICES, r(*blocks), zero_points
    check(
        "GatherBlockQuantized", *operands, block_size=16, gather_axis=gather_axis, quantize_axis=quantize_axis
    )


@pytest.mark.parametrize("dtype", [ml_dtypes.int2, ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(("block_size", "blocks"), [(16, (3, 3, 5)), (4, (3, 9, 5)), (0, (35,))])
def test_dequantize_linear(dtype, has_zero_points, block_size, blocks):
    r = Random()
    operands = narrow(r, dtype, 3, 35, 5), r(*blocks), narrow(r, dtype, *blocks) if has_zero_points else None
    Node(
        "DequantizeLinear", *operands[: 2 + has_zero_points], opset=25, axis=1, block_size=block_size
    ).check()


def test_no_other_operator_takes_four_bits():
    r = Random()
    check_refused("INT4", "QuantizeLinear", r.fed(3), np.float32(1), narrow(r, ml_dtypes.int4), domain="")


@pytest.mark.parametrize(
    ("reader", "axis", "operator"),
    [
        ("y = MatMul(x, w)", 0, "BlockQuantizedMatMul"),
        ("y = Gemm<transB = 1>(x, w, x)", 1, "BlockQuantizedMatMul"),
        ("i = ArgMax<axis = 1, keepdims = 0>(x) y = Gather(w, i)", 1, "BlockQuantizedGather"),
    ],
)
def test_a_dequantised_weight_stays_packed(reader, axis, operator, tmp_path):
    r = Random()
    blocks = (8, 250) if axis == 0 else (250, 8)
    model = onnx_model(
        f"""g (float[n, 250] x) => (float[n, 250] y) {{
            w = DequantizeLinear<axis = {axis}, block_size = 32>(codes, scales) {reader} }}""",
        21,
        codes=narrow(r, ml_dtypes.int4, 250, 250),
        scales=scales_of(r, 4, *blocks),
    )
    onnx.save(model, tmp_path / "m.onnx")
    graven.compile(tmp_path / "m.onnx", tmp_path / "m.gvn")
    operators = json.loads(program("inspect", tmp_path / "m.gvn", "--json").stdout)["operators"]
    assert {name for name in operators if "MatMul" in name or "Gather" in name} == {operator}
    assert (tmp_path / "m.gvn").stat().st_size < 250 * 250 * 0.8
    feeds = {"x": r(3, 250)}
    assert_close(graven.load(tmp_path / "m.gvn").run(feeds)["y"], oracle(model, feeds)[0])
