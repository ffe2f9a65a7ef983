import copy
import gc
import json
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import graven
import graven.backend
from graven import ops
from harness import BUILD, onnx_model, random, relative_error
from harness import graven as command

WEIGHT = random(4, 3)
AFFINE = "g (float[n, 4] x) => (float[n, 3] z, float[n, 3] a) { a = MatMul(x, w) z = Relu(a) }"


@pytest.fixture
def model(tmp_path):
    onnx.save(onnx_model(AFFINE, w=WEIGHT), tmp_path / "m.onnx")
    graven.compile(tmp_path / "m.onnx", tmp_path / "m.gvn", precision="fp32")
    return graven.load(tmp_path / "m.gvn", device="cpu", threads=2)


@pytest.fixture
def evaluate(tmp_path):
    def run(result, **inputs):
        result.graph.output("y", result)
        graven.compile(result.graph, tmp_path / "built.gvn")
        return graven.load(tmp_path / "built.gvn").run(inputs)["y"]

    return run


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_outputs_come_in_order_and_outlive_later_runs_and_the_model(model):
    assert [(port.name, port.dtype, str(port.shape)) for port in model.inputs] == [
        ("x", np.float32, "(n, 4)")
    ]
    x = random(5, 4)
    outputs = model.run({"x": x})
    model.run({"x": -x})
    del model
    gc.collect()
    assert list(outputs) == ["z", "a"]
    assert relative_error(outputs["a"], x @ WEIGHT) < 1e-6
    assert outputs["a"].flags.writeable
    assert not outputs["a"].flags.owndata


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda x: x.astype(">f4"),
        lambda x: x.tolist(),
        OnlyDLPack,
        lambda x: x[::-1].copy()[::-1],
    ],
)
def test_inputs_in_any_form(model, form):
    x = random(5, 4)
    assert np.array_equal(model.run({"x": form(x)})["a"], model.run({"x": x})["a"])


def test_dense_inputs_are_not_copied():
    x = random(5, 4)
    for form in (x, OnlyDLPack(x)):
        assert np.shares_memory(graven._values.dense_array(form, "x"), x)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, r"takes the inputs \['x'\], not \[\]"),
        ({"x": np.zeros((1, 4))}, "input 'x' is float64, but the model takes float32"),
        ({"x": np.zeros((1, 4), np.uint16)}, "input 'x' is uint16, but the model takes float32"),
        ({"x": "text"}, "input 'x' is of the unsupported type"),
        ({"x": random(1, 5)}, r"has shape \[1, 5\]"),
    ],
)
def test_bad_inputs_are_refused_and_the_model_still_runs(model, inputs, message):
    with pytest.raises(graven.Error, match=message):
        model.run(inputs)
    assert model.run({"x": random(0, 4)})["a"].shape == (0, 3)


def test_threads_share_a_model(model):
    inputs = [random(rows, 4) for rows in range(1, 200)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda x: model.run({"x": x})["a"], inputs)
    assert all(relative_error(y, x @ WEIGHT) < 1e-6 for x, y in zip(inputs, results, strict=True))


def test_a_run_releases_the_gil(model):
    x, seen = random(20000, 4), []
    go = threading.Event()
    other = threading.Thread(target=lambda: seen.append(go.wait()))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e4)  # From here on, only a release lets the other thread in.
    try:
        go.set()
        assert any(model.run({"x": x}) and seen for _ in range(20000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_a_memory_limit_holds_and_survives_pickling(model, tmp_path):
    limited = pickle.loads(pickle.dumps(graven.load(tmp_path / "m.gvn", memory_limit=100_000)))
    with pytest.raises(graven.Error, match="beyond the memory limit of 100000 bytes"):
        limited.run({"x": random(10_000, 4)})
    assert relative_error(limited.run({"x": random(5, 4)})["a"], random(5, 4) @ WEIGHT) < 1e-6


def test_ports_and_extents_pickle(model):
    assert pickle.loads(pickle.dumps(model.inputs)) == model.inputs
    n = model.inputs[0].shape[0]
    assert copy.deepcopy((n * n + 3) // 2) == (n * n + 3) // 2


def test_options_take_their_usual_forms(model, tmp_path):
    source, output = tmp_path / "m.onnx", tmp_path / "fixed.gvn"
    graven.compile(source, output, shapes={"n": 8}, disable_passes="nhwc")
    assert graven.load(output, threads=np.int64(1), memory_limit=1e9).inputs[0].shape == (8, 4)
    with pytest.raises(graven.Error, match=r"no input named 'batch'.*variable extents \[n\]"):
        graven.compile(source, output, shapes={"batch": 8})
    with pytest.raises(TypeError, match="path of a file, not int"):
        graven.compile(3, output)
    with pytest.raises(TypeError, match="memory_limit must be a whole number, not '1GB'"):
        graven.load(output, memory_limit="1GB")
    with pytest.raises(graven.Error, match="threads must be a whole number"):
        graven.load(output, threads=1.5)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_model_survives_pickling_and_forking(model):
    x = random(50000, 4)
    expected = model.run({"x": x})["a"]
    assert np.array_equal(pickle.loads(pickle.dumps(model)).run({"x": x})["a"], expected)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(model.run({"x": x})["a"], expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_the_builder_computes_what_numpy_does(evaluate):
    def formula(x):
        y = (1 - abs(x @ WEIGHT) ** 2 / 3).reshape(-1, 2, 3).transpose(2, 0, 1)
        return (random(2) * -y).max(-1) + (y > 0).astype("float32").sum((2, 0), keepdims=True).mean()

    x = random(6, 4)
    assert relative_error(evaluate(formula(graven.Graph().input("x", [6, 4])), x=x), formula(x)) < 1e-6


def test_params_take_lists_enums_and_structs(evaluate):
    x = graven.Graph().input("x", ["n", 1, "width"])
    clip = {"kind": "clip", "alpha": -1, "beta": 20}
    y = ops.conv_bias(x, [[[1, 10]]], strides=[2], pads_end=[1], mode="Convolution", activation=clip)
    assert y.shape == (x.shape[0], 1, (x.shape[2] - 1) // 2 + 1)
    assert evaluate(ops.where(y < 0, 7, y), x=[[[1, 2, 3, 4, -5]]]).tolist() == [[[12, 20, 7]]]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: ops.softmax(x, axes=1), r"Softmax: field 'axes': 'axes' is not among \[axis, log\]"),
        (lambda x: ops.softmax(x, axis="last"), "'last' does not fit"),
        (lambda x: ops.reduce(x, mode="median"), r"'median' is not among \[Sum, Mean"),
        (lambda x: ops.reduce(x, axes=0), "it takes a list"),
        (lambda x: x @ x, "cannot multiply"),
        (lambda x: x.astype("int32") + 0.5, "int32 cannot hold"),
        (lambda x: x + graven.Graph().constant(1), "belongs to another graph"),
        (lambda x: bool(x > 0), "has no value"),
    ],
)
def test_the_builder_refuses_mistakes(build, message):
    with pytest.raises(graven.Error, match=message):
        build(graven.Graph().input("x", [2, 3]))


def test_a_policy_steers_the_nodes_of_its_block_and_their_gradients(tmp_path):
    graph = graven.Graph()
    x, w = graph.input("x", [90, 4]), graph.input("w", [4, 3])
    with graph.policy("reproducible", workspace_limit=0):
        limited = x @ w
    graph.output("dx", graven.grad((limited * limited).sum(), [x])[0])
    graph.output("free", x @ graph.input("other", [4, 3]))
    graven.compile(graph, tmp_path / "m.gvn")
    report = json.loads(command("bench", tmp_path / "m.gvn", "--seconds=0", "--profile", "--json").stdout)
    # The GEMM needs scratch memory to pack an operand that is not a constant.
    algorithms = [node["algorithm"] for node in report["nodes"] if node["op"] == "MatMul"]
    assert algorithms == ["unpacked", "unpacked", "gemm"]
    with pytest.raises(graven.Error, match="no strategy 'Fastest'"), graph.policy("fastest"):
        pass


def test_the_backend_freezes_only_what_decides_shapes():
    text = "g (float[6] x, int64[1] axes) => (float[a, b] y) { y = Unsqueeze(x, axes) }"
    prepared = graven.backend.prepare(onnx_model(text))
    for axis in (0, 1):
        assert np.array_equal(
            prepared.run([random(6), np.array([axis])])["y"], np.expand_dims(random(6), axis)
        )
        assert list(prepared.frozen) == ["axes"]
    with pytest.raises(graven.Error, match="Frobnicate"):
        graven.backend.run_model(
            onnx_model("g (float x) => (float y) { y = Frobnicate(x) }"), [np.float32(1)]
        )
    assert graven.backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [np.int32(3)]) == (-3,)
    assert graven.backend.supports_device("CPU")
    assert not graven.backend.supports_device("ABACUS")


def test_the_package_has_the_command():
    environment = {**os.environ, "PYTHONPATH": str(BUILD / "python")}
    result = subprocess.run(
        [sys.executable, "-m", "graven", "--version"], env=environment, capture_output=True
    )
    assert result.stdout.decode().strip() == graven.__version__
