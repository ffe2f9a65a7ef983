import re

import onnx

from harness import graven, onnx_model, random

CONVOLUTION = """g (float[n, 16, 12, 12] x) => (float[n, 16, 10, 10] y) { y = Conv(x, w) }"""


def parts_of(folder, text, name="m.gvn", **weights):
    """The names of each kind."""
    onnx.save(onnx_model(text, **weights), folder / "m.onnx")
    graven("compile", folder / "m.onnx", "-o", folder / name)
    parts = {}
    for line in graven("parts", folder / name).stdout.splitlines():
        kind, part = re.fullmatch(r'\{Part::Kind::(\w+), "((?:[\w .-]|\\[0-7]{3})+)"\},', line).groups()
        parts.setdefault(kind, set()).add(part)
    return parts


def test_a_model_needs_its_own_operators_dtypes_and_kernels(tmp_path):
    parts = parts_of(tmp_path, CONVOLUTION, w=random(16, 16, 3, 3))
    assert parts["DType"] == {"float32"}
    assert "Convolution" in parts["Operator"] and "MatMul" not in parts["Operator"]
    assert "reference_convolution" in parts["Family"]
    assert parts["Family"] & {"convolution", "winograd", "lean_winograd"}
    assert not parts["Family"] & {"reference_matmul", "quantized_gemm", "fourier", "reference_portable"}


def test_nodes_go_by_their_shapes_and_not_by_their_weights(tmp_path):
    first, retrained, other = (
        parts_of(tmp_path, text, w=w)["Node"]
        for text, w in [
            (CONVOLUTION, random(16, 16, 3, 3)),
            (CONVOLUTION, random(16, 16, 3, 3) + 1),
            (CONVOLUTION.replace("10", "8"), random(16, 16, 5, 5)),
        ]
    )
    assert first == retrained
    assert other - first


def test_a_branch_that_is_not_taken_keeps_its_fast_kernels(tmp_path):
    text = """g (bool c, float[8, 8] x) => (float[8, 8] y) {
        y = If(c) <then_branch = a () => (float[8, 8] p) { p = MatMul(x, x) },
                   else_branch = b () => (float[8, 8] q) { q = Relu(x) }>
    }"""
    assert {"matmul", "unpacked_matmul", "reference_matmul"} <= parts_of(tmp_path, text)["Family"]


def test_the_name_of_a_file_stays_text(tmp_path):
    parts = parts_of(tmp_path, CONVOLUTION, 'a"}\n.gvn', w=random(16, 16, 3, 3))
    assert parts["Model"] == {r"a\042\175\012.gvn"}
