"""`--weights`: fewer bits for the weights alone."""

import json

import numpy as np
import onnx
import pytest

import graven
from harness import graven as program
from harness import onnx_model, random, refusal, relative_error

# The largest relative error of a normally distributed weight, and the largest share of its bytes.
FORMATS = {"fp16": (3e-4, 0.5), "int8": (6e-3, 0.27), "int4": (0.09, 0.15)}
GRAPH_BYTES = 6000
TABLE = random(300, 128)
IDS = {"ids": np.array([[3, 299, -1, 0, 17]])}


@pytest.fixture
def build(tmp_path):
    def compile_to(model, **options):
        onnx.save(model, tmp_path / "m.onnx")
        return graven.compile(tmp_path / "m.onnx", tmp_path / "m.gvn", **options)

    return compile_to


@pytest.fixture
def check(build, tmp_path):
    """Compares the compressed model with the original on each device, and gives its report."""

    def compare(model, feeds, error, size, **options):
        build(model)
        expected = graven.load(tmp_path / "m.gvn", device="reference").run(feeds)["y"].astype(np.float32)
        report = build(model, **options)
        assert (tmp_path / "m.gvn").stat().st_size < size + GRAPH_BYTES
        for device in ("cpu", "reference"):
            actual = graven.load(tmp_path / "m.gvn", device=device).run(feeds)["y"]
            assert relative_error(actual.astype(np.float32), expected) <= error
        return report

    return compare


def product(w, dtype="float"):
    k, n = w.shape
    return onnx_model(f"g ({dtype}[m, {k}] x) => ({dtype}[m, {n}] y) {{ [layer] y = MatMul(x, w) }}", w=w)


@pytest.mark.parametrize("weights", FORMATS)
def test_the_report_gives_the_error_of_each_weight(weights, check, tmp_path):
    error, share = FORMATS[weights]
    w, identity = random(256, 100), {"x": np.eye(256, dtype=np.float32)}
    report = check(product(w), identity, error, share * w.nbytes, weights=weights)
    stored = graven.load(tmp_path / "m.gvn").run(identity)["y"]
    assert report == {"layer": pytest.approx(relative_error(stored, w), rel=1e-3)}


def test_four_bits_keep_large_weights_better_than_rounding_to_nearest(build, tmp_path):
    w = random(256, 100)
    blocks = w.T.reshape(-1, 64)
    low, high = blocks.min(axis=1, keepdims=True), blocks.max(axis=1, keepdims=True)
    scale = (high - low) / 15
    zero = np.round(-low / scale)
    nearest = (np.clip(np.round(blocks / scale) + zero, 0, 15) - zero) * scale
    build(product(w), weights="int4", block_size=64)
    searched = (
        graven.load(tmp_path / "m.gvn").run({"x": np.eye(256, dtype=np.float32)})["y"].T.reshape(-1, 64)
    )
    assert np.linalg.norm((searched - blocks) * blocks) < 0.95 * np.linalg.norm((nearest - blocks) * blocks)


@pytest.mark.parametrize("weights", FORMATS)
@pytest.mark.parametrize("rows", [1, 2, 30])
def test_a_layer_keeps_its_bias_residual_and_activation(weights, rows, check):
    model = onnx_model(
        """g (float[m, 75] x) => (float[m, 75] y) {
            p = Gemm<transB = 1>(x, w, b) s = Add(p, x) y = LeakyRelu(s) }""",
        w=random(75, 75) / 8,
        b=random(75),
    )
    check(model, {"x": random(rows, 75)}, 1.5 * FORMATS[weights][0], 2 * 75 * 75, weights=weights)


@pytest.mark.parametrize("weights", FORMATS)
@pytest.mark.parametrize("head", ["t = Transpose(table) y = MatMul(h, t)", "y = MatMul(h, copy)"])
def test_tied_embeddings_are_stored_once(weights, head, check):
    error, share = FORMATS[weights]
    model = onnx_model(
        f"g (int64[1, n] ids) => (float[1, n, 300] y) {{ h = Gather(table, ids) {head} }}",
        table=TABLE,
        copy=TABLE.T.copy(),
    )
    assert len(check(model, IDS, 1.5 * error, share * TABLE.nbytes, weights=weights)) == 2


@pytest.mark.parametrize("weights", FORMATS)
def test_weights_in_branches_and_loops(weights, check):
    error, share = FORMATS[weights]
    w = random(128, 128)
    model = onnx_model(
        """g (float[m, 128] x, bool c, int64 n) => (float[m, 128] y) {
            y = If(c) <then_branch = a () => (float[m, 128] p) {
                           p = Loop(n, "", x) <body = b (int64 i, bool go, float[m, 128] h) =>
                               (bool on, float[m, 128] next) { on = Identity(go) next = MatMul(h, w) }> },
                       else_branch = e () => (float[m, 128] q) { q = MatMul(x, w) }> }""",
        w=w,
    )
    for c in (False, True):
        feeds = {"x": random(3, 128), "c": np.array(c), "n": np.array(2)}
        assert len(check(model, feeds, 2 * error, share * w.nbytes, weights=weights)) == 2


@pytest.mark.parametrize("weights", FORMATS)
@pytest.mark.parametrize(
    ("nodes", "x", "w"),
    [
        ("y = Conv(x, w)", (1, 32, 5, 5), (64, 32, 3, 3)),
        ("y = ConvTranspose(x, w)", (1, 32, 5, 5), (32, 64, 3, 3)),
        ("y = MatMul(w, x)", (1, 1, 128, 5), (128, 128)),
        ("y = MatMul(x, w)", (1, 4, 5, 64), (4, 64, 64)),
        ("y = LSTM<hidden_size = 64>(x, w, w)", (3, 1, 64), (1, 256, 64)),
    ],
)
def test_other_weights_have_at_least_eight_bits(weights, nodes, x, w, check):
    is_recurrent = "LSTM" in nodes  # The product with its input is an ordinary one.
    error = FORMATS["int8" if weights == "int4" and not is_recurrent else weights][0]
    share = FORMATS["int8" if weights == "int4" else weights][1] * (2 if is_recurrent else 1)
    w = random(*w) / 8
    model = onnx_model(f"g (float{list(x)} x) => (float[?, ?, ?, ?] y) {{ {nodes} }}", w=w)
    assert check(model, {"x": random(*x)}, 2 * error, share * w.nbytes, weights=weights)


def test_a_vocabulary_has_eight_bits_if_it_gives_the_logits(check):
    table = random(1000, 64)
    lookup = "g (int64[1, n] ids) => (float[1, n, ?] y) { h = Gather(table, ids) %s }"
    tied = onnx_model(lookup % "t = Transpose(table) y = MatMul(h, t)", table=table)
    check(tied, IDS, 0.01, 0.27 * table.nbytes, weights="int4")
    check(onnx_model(lookup % "y = Neg(h)", table=table), IDS, 0.1, 0.15 * table.nbytes, weights="int4")


def test_a_table_of_positions_stays_exact(check):
    table = np.cos(np.arange(300)[:, None] * 1e4 ** -np.linspace(0, 1, 64)).astype(np.float32)
    model = onnx_model("g (int64[1, n] ids) => (float[1, n, 64] y) { y = Gather(table, ids) }", table=table)
    assert check(model, IDS, 0, table.nbytes, weights="int4") == {}


@pytest.mark.parametrize("weights", FORMATS)
@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_tiny_and_huge_weights_keep_their_precision(weights, factor, check):
    w = random(64, 64) * np.float32(factor)
    w[:, 5] = 0
    report = check(product(w), {"x": random(9, 64)}, 1.2 * FORMATS[weights][0], w.nbytes, weights=weights)
    assert len(report) == (0 if weights == "fp16" else 1)


@pytest.mark.parametrize("weights", FORMATS)
def test_a_weight_that_is_not_finite_stays_with_a_warning(weights, tmp_path):
    w = random(64, 64)
    w[3, 4] = -np.inf
    onnx.save(product(w), tmp_path / "m.onnx")
    result = program("compile", tmp_path / "m.onnx", "-o", tmp_path / "m.gvn", "--weights", weights)
    assert "'layer' keeps its float32 weight" in result.stderr
    y = graven.load(tmp_path / "m.gvn").run({"x": np.ones((1, 64), np.float32)})["y"]
    np.testing.assert_allclose(y[0], w.sum(axis=0), atol=1e-5)


def test_float16_models_are_compressed_too(check):
    w, x = random(128, 128), random(4, 128)
    half = product(w.astype(np.float16), "float16")
    check(half, {"x": x.astype(np.float16)}, 0.1, 0.15 * w.nbytes, weights="int4")
    check(product(w), {"x": x}, 0.1, 0.15 * w.nbytes, weights="int4", precision="fp16")


@pytest.mark.parametrize("options", [{"weights": "fp16"}, {"precision": "fp16"}, {"weights": "int8"}])
def test_the_cpu_makes_no_float32_copy(options, build, tmp_path):
    w = random(512, 1024)
    build(product(w), **options)
    model = graven.load(tmp_path / "m.gvn", threads=1, memory_limit=int(0.7 * w.nbytes))
    for rows in (1, 8):
        assert relative_error(model.run({"x": random(rows, 512)})["y"], random(rows, 512) @ w) < 0.01


def test_activations_are_rounded_only_on_request(build, tmp_path):
    model, x = product(random(64, 64)), {"x": random(5, 64)}
    for activations, limit in [(None, 1e-6), ("int8", 1e-2)]:
        build(model, weights="int4", activations=activations)
        cpu, exact = (
            graven.load(tmp_path / "m.gvn", device=name).run(x)["y"] for name in ("cpu", "reference")
        )
        assert relative_error(cpu, exact) < limit


def test_one_entry_point_with_blocks_is_enough_for_int8_activations(tmp_path):
    sources = {"large": tmp_path / "large.onnx", "small": tmp_path / "small.onnx"}
    onnx.save(product(random(64, 64)), sources["large"])
    onnx.save(product(random(4, 4)), sources["small"])
    graven.compile(sources, tmp_path / "m.gvn", weights="int4", activations="int8")
    assert graven.load(tmp_path / "m.gvn").entry_points == ("large", "small")
    with pytest.raises(graven.Error, match="the model has none"):
        graven.compile(sources, tmp_path / "m.gvn", activations="int8")


def test_the_program_reports_and_verifies(tmp_path):
    onnx.save(product(random(64, 64)), tmp_path / "m.onnx")
    compile_ = "compile", tmp_path / "m.onnx", "-o", tmp_path / "m.gvn"
    flags = "--weights", "int4", "--block-size", 16, "--activations", "int8"
    lines = program(*compile_, *flags).stdout.splitlines()
    assert [0.05 < float(line.split()[1]) < 0.09 for line in lines if line.startswith("layer")] == [True]
    program("verify", tmp_path / "m.onnx", *flags)
    program(*compile_, "--weights", "int8", "--keep-float", "layer")
    assert list(json.loads(program("inspect", tmp_path / "m.gvn", "--json").stdout)["operators"]) == [
        "MatMul"
    ]
    assert "multiple of 16" in refusal(*compile_, "--weights", "int4", "--block-size", 24)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"weights": "int3"}, "unknown format of weights 'int3'"),
        ({"weights": "int4", "activations": "int4"}, "unknown format of activations"),
        ({"weights": "fp16", "block_size": 32}, "block size is for"),
        ({"weights": "int4", "block_size": 0}, "multiple of 16"),
        ({"weights": "fp16", "activations": "int8"}, "the model has none"),
        ({"weights": "int8", "keep_float": ["other"]}, "'other' cannot be kept"),
    ],
)
def test_options_that_cannot_apply_are_refused(options, reason, build):
    with pytest.raises(graven.Error, match=reason):
        build(product(random(64, 64)), **options)


@pytest.mark.parametrize("weights", FORMATS)
@pytest.mark.parametrize("transposed", [0, 1])
def test_experts(check, tmp_path, weights, transposed):
    w = random(6, 40, 96) if transposed else random(6, 96, 40)
    text = f"""g (float[m, 96] x, int64[m, 2] e) => (float[m, 2, 40] y) {{
        y = GroupedMatMul<transB = {transposed}>(x, w, e) }}"""
    feeds = {"x": random(9, 96), "e": np.arange(18).reshape(9, 2) % 5}
    error, share = FORMATS[weights]
    check(onnx_model(text, opset=29, w=w), feeds, 1.2 * error, share * w.nbytes, weights=weights)
    operators = json.loads(program("inspect", tmp_path / "m.gvn", "--json").stdout)["operators"]
    assert ("BlockQuantizedGroupedMatMul" in operators) == (weights != "fp16")
