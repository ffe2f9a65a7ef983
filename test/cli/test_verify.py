import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from harness import BUILD, graven, onnx_model, random


@pytest.fixture
def saved(tmp_path):
    def save(body, x, **weights):
        onnx.save(
            onnx_model(f"g (float[n, 4] x) => (float[n, 4] y) {{ {body} }}", **weights), tmp_path / "m.onnx"
        )
        np.save(tmp_path / "x.npy", x)
        return tmp_path / "m.onnx", "--input", f"x={tmp_path}/x.npy"

    return save


def test_compile_says_what_each_pass_did_and_verify_agrees(saved):
    model, *inputs = saved("a = MatMul(x, w) s = Sigmoid(a) y = Mul(a, s)", random(3, 4), w=random(4, 4))
    lines = graven("compile", model, "-o", model.with_suffix(".gvn")).stdout.splitlines()
    assert [line.split() for line in lines[:-1]] == [
        ["recognize_activations", "Elemwise", "-1"],
        ["fuse_epilogue", "Elemwise", "-1"],
    ]
    for flags in (inputs, ["--shape", "x=5x4"], ["--precision", "fp16"]):
        name, error = graven("verify", model, *flags).stdout.splitlines()[1].split()
        assert name == "y"
        assert float(error) < (1e-2 if "fp16" in flags else 1e-6)


def test_an_overflow_is_traced_to_its_pass_and_node(saved):
    body = "a = Relu(x) big = MatMul(a, w) y = MatMul(big, w)"
    arguments = saved(body, np.full((2, 4), 300, np.float32), w=np.full((4, 4), 100, np.float32))
    message = graven("verify", *arguments, "--precision", "fp16", status=1).stderr
    assert "first after the pass float16, first in MatMul 'big', which is not finite" in message
    assert "kernels" not in message


def test_a_nan_of_the_model_itself_is_traced_to_its_node(saved):
    arguments = saved("a = Neg(x) root = Sqrt(a) y = Relu(root)", np.ones((1, 4), np.float32))
    assert "NaN too, first in Elemwise 'root'" in graven("verify", *arguments).stdout


def test_a_difference_of_the_kernels_is_not_blamed_on_the_graph(saved):
    arguments = saved("a = MatMul(x, w) y = MatMul(a, v)", random(3, 4), w=random(4, 999), v=random(999, 4))
    message = graven("verify", *arguments, "--tolerance", "0", status=1).stderr
    assert "even without passes, first in MatMul" in message
    assert "the device's kernels differ" in message


def beside_onnx_runtime(*arguments):
    command = [sys.executable, "-m", "graven", "verify", "--onnxruntime", "--threads", "1", *arguments]
    environment = {**os.environ, "PYTHONPATH": BUILD / "python"}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def test_onnx_runtime_agrees_and_is_timed(saved):
    arguments = saved("a = MatMul(x, w) y = Sqrt(a)", random(3, 4), w=random(4, 4))  # With NaN in places.
    result = beside_onnx_runtime(*arguments)
    assert result.returncode == 0, result.stderr
    rows = dict(line.split("  ", 1) for line in result.stdout.splitlines() if line)
    ours, theirs = (float(value.split()[0]) for value in rows.values() if value.endswith(" ms"))
    assert float(rows["y"]) < 1e-6
    assert ours > 0 and theirs > 0 and rows["speed-up"].endswith("x")
    assert "Python package" in graven("verify", "--onnxruntime", *arguments, status=1).stderr


def test_a_difference_from_onnx_runtime_fails(saved):
    arguments = saved("y = MatMul(x, w)", random(3, 4), w=random(4, 4))
    result = beside_onnx_runtime(*arguments, "--precision", "fp16", "--tolerance", "1e-6")
    assert result.returncode == 1
    assert "differ from ONNX Runtime's by more than 1e-06: 'y' is up to" in result.stderr


def test_onnx_runtime_is_timed_on_more_than_one_pixel(tmp_path):
    onnx.save(onnx_model("g (float[n, h] x) => (float[n, h] y) { y = Relu(x) }"), tmp_path / "m.onnx")
    warnings = beside_onnx_runtime(tmp_path / "m.onnx").stderr
    assert "taking 'n' as 1" in warnings and "taking 'h' as 256" in warnings
