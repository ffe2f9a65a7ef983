import json

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from harness import graven, onnx_model, random, refusal, relative_error

BLOCK = """
net (float[batch, 3, 12, 12] x) => (float[batch, 5] y, float[batch, 8, 6, 6] features) {
    c = Conv<pads = [1, 1, 1, 1]>(x, w)
    n = BatchNormalization(c, gamma, beta, mean, variance)
    r = Relu(n)
    p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
    d = Conv<pads = [1, 1, 1, 1], group = 8>(p, depthwise, beta)
    features = Add(d, p)
    g = GlobalAveragePool(features)
    f = Flatten(g)
    y = Gemm<transB = 1>(f, dense, bias)
}"""


@pytest.fixture
def source(tmp_path):
    weights = {
        "w": random(8, 3, 3, 3),
        "depthwise": random(8, 1, 3, 3),
        "dense": random(5, 8),
        "bias": random(5),
    }
    statistics = dict(zip(["gamma", "beta", "mean", "variance"], np.abs(random(4, 8)), strict=True))
    onnx.save(onnx_model(BLOCK, **weights, **statistics), tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


@pytest.fixture
def model(source):
    graven("compile", source, "-o", source.with_suffix(".gvn"))
    return source.with_suffix(".gvn")


def run_arguments(model, value, name="x"):
    np.save(model.parent / "x.npy", value)
    return "run", model, "--input", f"{name}={model.parent}/x.npy", "-o", model.parent / "out"


@pytest.mark.parametrize("flags", [[], ["--no-passes"], ["--disable-pass", "nhwc"]])
def test_one_file_serves_any_batch(source, flags):
    model = source.with_suffix(".gvn")
    graven("compile", source, "-o", model, *flags)
    for batch in (1, 3):
        x = random(batch, 3, 12, 12)
        assert "output_1.npy: features" in graven(*run_arguments(model, x)).stdout
        for index, expected in enumerate(ReferenceEvaluator(str(source)).run(None, {"x": x})):
            assert relative_error(np.load(model.parent / f"out/output_{index}.npy"), expected) < 1e-5


def test_compiling_is_deterministic(source, model):
    graven("compile", source, "-o", model.parent / "again.gvn")
    assert (model.parent / "again.gvn").read_bytes() == model.read_bytes()


def test_inspect_shows_symbolic_and_fixed_shapes(source, model):
    report = json.loads(graven("inspect", model, "--json").stdout)
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["batch", 3, 12, 12], "node": 0}]
    assert report["operators"]["ConvBias"] == 2
    graven("compile", source, "-o", model, "--shape", "x=4x3x12x12")
    assert json.loads(graven("inspect", model, "--json").stdout)["outputs"][0]["shape"] == [4, 5]


def test_bench_reports_its_figures(model):
    trace = model.parent / "trace.json"
    flags = ["--seconds", 0, "--shape", "x=2x3x12x12", "--json", "--trace", trace]
    report = json.loads(graven("bench", model, *flags).stdout)
    assert all(report[key] > 0 for key in ("median_ms", "p90_ms", "load_ms", "first_run_ms", "arena_bytes"))
    assert ["c", "n", "r"] in [
        event["args"]["names"] for event in json.loads(trace.read_text())["traceEvents"]
    ]


def test_ops_lists_input_counts():
    operators = {row["name"]: row for row in json.loads(graven("ops", "--json").stdout)}
    assert operators["ConvBias"]["input_counts"] == [2, 3, 4]
    assert "cpu" in operators["BatchNorm"]["devices"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:20], "cut short"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: b"plain text, and long enough", "not a Graven model"),
        (lambda data: data[:100] + bytes([data[100] ^ 1]) + data[101:], "graph fails its checksum"),
        (lambda data: data[:-64] + bytes([data[-64] ^ 1]) + data[-63:], "fails its checksum"),
    ],
)
def test_a_damaged_file_is_refused(model, damage, cause):
    model.write_bytes(damage(model.read_bytes()))
    assert cause in refusal(*run_arguments(model, random(1, 3, 12, 12)))


def test_a_missing_or_foreign_file_is_named(source, model):
    assert "absent.gvn': No such file" in refusal("inspect", model.parent / "absent.gvn")
    assert "graven compile" in refusal("bench", source)
    assert "is a folder" in refusal("inspect", model.parent)


def test_a_wrong_input_is_named(model):
    x = random(1, 3, 12, 12)
    assert "no input named 'image'; it has 'x'" in refusal(*run_arguments(model, x, "image"))
    assert "[1, 2, 12, 12], but the model takes [batch, 3, 12, 12]" in refusal(
        *run_arguments(model, x[:, :2])
    )
    assert "is int32, but the model takes float32" in refusal(*run_arguments(model, x.astype(np.int32)))
    assert "input 'x'" in refusal("run", model, "-o", model.parent / "out")
    assert not (model.parent / "out").exists()


def test_a_run_keeps_to_a_memory_limit(model):
    arguments = run_arguments(model, random(100, 3, 12, 12))
    assert "beyond the memory limit of 100000 bytes" in refusal(*arguments, "--memory-limit", "100kB")
    graven(*arguments, "--memory-limit", "4MiB")
    for size, count in {"0.1MB": 100_000, "1.5 kib": 1536, ".25M": 250_000, "1e4": 10_000, "70B": 70}.items():
        assert f"beyond the memory limit of {count} bytes" in refusal(*arguments, "--memory-limit", size)
    for size in ("plenty", "", "GB", "1,5GB", "1.5.1GB", "5XB", "-1GB", "0", "0.1", "nan", "inf", "1e30GB"):
        assert f"'{size}' is not a size" in graven(*arguments, "--memory-limit", size, status=2).stderr


def test_a_failed_compile_harms_nothing(source, model):
    before = model.read_bytes()
    onnx.save(onnx_model("g (float[2] x) => (float[2] y) { a = Frobnicate(x) y = Frobnicate(a) }"), source)
    for output in (model, model.parent / "new.gvn"):
        assert "Frobnicate: unknown operator (2 times" in refusal("compile", source, "-o", output)
    assert "would replace" in refusal("compile", source, "-o", source)
    assert model.read_bytes() == before
    assert sorted(path.name for path in model.parent.iterdir()) == ["net.gvn", "net.onnx"]


@pytest.mark.parametrize(
    "flags", [["--shape", "x"], ["--shape", "x=1,3"], ["--disable-pass", "none"], ["--what"]]
)
def test_wrong_usage_exits_with_2(source, flags):
    assert graven("compile", source, "-o", source.with_suffix(".gvn"), *flags, status=2).stderr
