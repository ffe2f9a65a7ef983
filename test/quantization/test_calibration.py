import json

import numpy as np
import onnx
import pytest

import graven
from harness import graven as program
from harness import onnx_model, random, refusal, relative_error

NETWORK = """net (float[n, 3, 12, 12] x) => (float[n, 10] y) {
    [stem] a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
    b = Relu(a)
    c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
    [depthwise] d = Conv<pads = [1, 1, 1, 1], group = 32>(c, w2)
    [project] e = Conv(d, w3)
    f = Add(e, c)
    g = Flatten(f)
    [head] y = Gemm<transB = 1>(g, w4)
}"""
WEIGHTS = {
    "w1": random(32, 3, 3, 3),
    "b1": random(32),
    "w2": random(32, 1, 3, 3) / 3,
    "w3": random(32, 32, 1, 1) / 6,
    "w4": random(10, 1152),
}
SAMPLES = random(20, 3, 12, 12)
OTHERS = {"x": random(4, 3, 12, 12)}


def saved(folder, text=NETWORK, **weights):
    onnx.save(onnx_model(text, **(weights or WEIGHTS)), folder / "model.onnx")
    return folder / "model.onnx"


def folder_of(tmp_path, samples):
    (tmp_path / "samples").mkdir()
    for index, sample in enumerate(samples):
        np.save(tmp_path / f"samples/{index}.npy", sample)
    return tmp_path / "samples"


def command(tmp_path, samples, *flags):
    flags = ["--precision", "int8", "--calibrate", folder_of(tmp_path, samples), *flags]
    return ["compile", saved(tmp_path), "-o", tmp_path / "int8.gvn", *flags]


def error_from_float(tmp_path, feeds=OTHERS):
    graven.compile(tmp_path / "model.onnx", tmp_path / "float.gvn")
    return relative_error(
        *(graven.load(tmp_path / name).run(feeds)["y"] for name in ("int8.gvn", "float.gvn"))
    )


def operators(path):
    return json.loads(program("inspect", path, "--json").stdout)["operators"]


def test_a_calibrated_model_is_small_and_close(tmp_path):
    result = program(*command(tmp_path, SAMPLES))
    assert 0 < error_from_float(tmp_path) < 0.05
    assert (tmp_path / "int8.gvn").stat().st_size < (tmp_path / "float.gvn").stat().st_size / 2.5
    found = operators(tmp_path / "int8.gvn")
    assert (found["Quantize"], found["QuantizedConvBias"], found["QuantizedMatMul"]) == (1, 3, 1)
    assert "calibrating [" in result.stderr
    assert all(
        name in result.stdout.split("loses most")[1] for name in ("stem", "depthwise", "project", "head")
    )
    cpu, reference = (
        graven.load(tmp_path / "int8.gvn", device=device).run(OTHERS) for device in ("cpu", "reference")
    )
    np.testing.assert_array_equal(cpu["y"], reference["y"])
    program("verify", tmp_path / "model.onnx", "--precision", "int8", "--calibrate", tmp_path / "samples")


def test_named_nodes_stay_in_float(tmp_path):
    program(*command(tmp_path, SAMPLES, "--keep-float", "stem", "--keep-float", "head"))
    found = operators(tmp_path / "int8.gvn")
    assert (found["ConvBias"], found["QuantizedConvBias"], found["MatMul"]) == (1, 2, 1)
    assert error_from_float(tmp_path) < 0.05


def test_a_percentile_ignores_an_outlier_and_the_report_names_its_victim(tmp_path):
    samples = SAMPLES.copy()
    samples[-1, 0, 0, 0] = 500
    errors = {}
    for percentile in (100, 99.5):
        losses = graven.compile(
            saved(tmp_path), tmp_path / "int8.gvn", precision="int8", calibrate=samples, percentile=percentile
        )
        errors[percentile] = error_from_float(tmp_path)
        assert list(losses.values()) == sorted(losses.values(), reverse=True)
        assert (losses["stem"] > 0.3) == (percentile == 100)
    assert errors[99.5] < errors[100] / 3


def test_several_inputs_come_in_a_folder_for_each_sample(tmp_path):
    text = "two (float[n, 8] a, float[n, 8] b) => (float[n, 4] y) { c = Mul(a, b) y = MatMul(c, w) }"
    feeds = {"a": random(50, 8), "b": random(51, 8)[1:]}
    flags = [
        "compile",
        saved(tmp_path, text, w=random(8, 4)),
        "-o",
        tmp_path / "int8.gvn",
        "--precision",
        "int8",
    ]
    assert "the inputs are a, b" in refusal(*flags, "--calibrate", folder_of(tmp_path, [feeds["a"]]))
    (tmp_path / "named/0").mkdir(parents=True)
    np.save(tmp_path / "named/0/a.npy", feeds["a"])
    assert "lacks input 'b'" in refusal(*flags, "--calibrate", tmp_path / "named")
    np.save(tmp_path / "named/0/b.npy", feeds["b"])
    program(*flags, "--calibrate", tmp_path / "named")
    assert 0 < error_from_float(tmp_path, feeds) < 0.05


@pytest.mark.parametrize(
    ("samples", "flags", "cause"),
    [
        ([], [], "has no .npy files"),
        ([SAMPLES[0], random(3, 12, 13)], [], "1.npy': input 'x'"),
        ([SAMPLES[0].astype(np.uint8)], [], "uint8"),
        ([np.where(SAMPLES[0] > 2, np.nan, SAMPLES[0])], [], "0.npy': input 'x' has NaN"),
        (SAMPLES[:1], ["--keep-float", "tail"], "'tail' cannot be kept in float"),
        (SAMPLES[:1], ["--percentile", "0.999"], "must be above 50"),
    ],
)
def test_bad_samples_are_refused(tmp_path, samples, flags, cause):
    assert cause in refusal(*command(tmp_path, samples, *flags))
    assert not (tmp_path / "int8.gvn").exists()


def test_int8_and_samples_need_each_other(tmp_path):
    start = ["compile", saved(tmp_path), "-o", tmp_path / "int8.gvn"]
    assert "needs samples" in refusal(*start, "--precision", "int8")
    assert "is for the precisions int8 and fp16" in refusal(
        *start, "--calibrate", folder_of(tmp_path, SAMPLES[:1])
    )
    assert "cannot read" in refusal(*start, "--precision", "int8", "--calibrate", tmp_path / "absent")


@pytest.mark.parametrize(("value", "cause"), [(0, "zero on every sample"), (np.inf, "not finite")])
def test_a_node_whose_input_has_no_range_stays_in_float(tmp_path, value, cause):
    source = saved(
        tmp_path, "one (float[n, 8] x) => (float[n, 4] y) { [only] y = MatMul(x, w) }", w=random(8, 4)
    )
    folder = folder_of(tmp_path, [np.full((2, 8), value, np.float32)])
    result = program(
        "compile", source, "-o", tmp_path / "int8.gvn", "--precision", "int8", "--calibrate", folder
    )
    assert f"'only' stays in float32, since its input is {cause}" in result.stderr
    assert error_from_float(tmp_path, {"x": random(3, 8)}) == 0


def test_a_dead_channel_keeps_its_bias(tmp_path):
    w = random(8, 4) * np.float32([1, 0, 1e-12, 1])
    text = "one (float[n, 8] x) => (float[n, 4] y) { y = Gemm(x, w, b) }"
    source = saved(tmp_path, text, w=w, b=np.float32([1, 2, 3, 0]))
    graven.compile(source, tmp_path / "int8.gvn", precision="int8", calibrate=[{"x": random(9, 8)}])
    assert operators(tmp_path / "int8.gvn")["QuantizedMatMul"] == 1
    y = graven.load(tmp_path / "int8.gvn").run({"x": random(9, 8)})["y"]
    np.testing.assert_allclose(y[:, 1:3], np.tile([2, 3], (9, 1)), rtol=1e-6)


@pytest.mark.parametrize("columns", [8, 20_000])
@pytest.mark.parametrize(
    "body",
    [
        "y = Gemm(x, w, z)",
        "y = Gemm(x, w, row)",
        "p = MatMul(x, w)\n y = Add(p, z)",
        "p = MatMul(x, w)\n y = Add(p, shift)",
        "p = Gemm(x, w, row)\n q = Add(p, z)\n y = Relu(q)",
    ],
)
def test_a_layer_is_quantised_whatever_is_added_to_it(tmp_path, body, columns):
    inputs = f"float[3, 16] x, float[3, {columns}] z, float[{columns}] row"
    text = f"one ({inputs}) => (float[3, {columns}] y) {{ {body} }}"
    source = saved(tmp_path, text, w=random(16, columns), shift=np.float32([0.5]))
    feeds = {"x": random(3, 16), "z": random(3, columns), "row": random(columns)}
    graven.compile(source, tmp_path / "int8.gvn", precision="int8", calibrate=[feeds])
    assert operators(tmp_path / "int8.gvn")["QuantizedMatMul"] == 1
    assert 0 < error_from_float(tmp_path, feeds) < 0.02


@pytest.mark.parametrize("layer", ["Gemm(h{}, w, b)", "Gemm(h{}, w, h0)"])
def test_a_weight_with_many_readers_is_stored_once(tmp_path, layer):
    steps = "\n".join(f"p{i} = {layer.format(i)}\n h{i + 1} = Tanh(p{i})" for i in range(50))
    text = f"loop (float[3, 512] h0) => (float[3, 512] y) {{ {steps}\n y = Neg(h50) }}"
    source = saved(tmp_path, text, w=random(512, 512) / 50, b=random(512))
    feeds = {"h0": random(3, 512)}
    graven.compile(source, tmp_path / "int8.gvn", precision="int8", calibrate=[feeds])
    assert operators(tmp_path / "int8.gvn")["QuantizedMatMul"] == 50
    assert (tmp_path / "int8.gvn").stat().st_size < source.stat().st_size / 2
    assert 0 < error_from_float(tmp_path, feeds) < 0.1


def test_calibration_needs_no_passes(tmp_path):
    program(*command(tmp_path, SAMPLES[:4], "--no-passes"))
    assert operators(tmp_path / "int8.gvn")["QuantizedConvBias"] == 3
