import json

import numpy as np
import onnx
import pytest
from beside_onnx_runtime import check, compiled
from one_node import on_every_device
from onnx import helper

import graven
from harness import graven as command
from harness import onnx_model, random, refusal, relative_error

TRUE, FALSE = np.array(True), np.array(False)

BRANCHES = """g (float[n, 4] x, float[m, 4] z, bool c) => (float[?, 4] y, float[n, 4] w) {
    r = Relu(x)
    joined, w = If(c) <then_branch = a ()
        => (float[?, 4] t, float[n, 4] u) { t = Concat<axis = 0>(r, z)  u = Identity(x) },
                       else_branch = b () => (float[?, 4] t, float[n, 4] u) { t = Add(r, z)  u = Neg(r) }>
    y = Tanh(joined)
}"""


@on_every_device
def test_branches_may_differ_in_shape(device):
    x, z = random(2, 4), random(3, 4)
    check(BRANCHES, {"x": x, "z": z, "c": TRUE}, {"x": x, "z": x, "c": FALSE}, device=device)


def test_a_branch_that_is_not_taken_checks_nothing():
    model = compiled(BRANCHES)
    feeds = {"x": random(2, 4), "z": random(0, 4)}
    assert model.run(feeds | {"c": TRUE})["y"].shape == (2, 4)
    with pytest.raises(graven.Error, match=r"If 'joined'.*do not broadcast"):
        model.run(feeds | {"c": FALSE})
    assert model.run(feeds | {"c": TRUE})["y"].shape == (2, 4)


def test_an_input_that_only_the_other_branch_reads_may_be_empty():
    text = """g (float[n, 4] cache, float[n, 4] x, bool c) => (y) {{
        y = If(c) <then_branch = a () => (t) {{ t = Neg(cache) }}, else_branch = b () => (t) {{ t = {} }}>
        size = Size(cache)  real = Cast<to = 1>(size)
    }}"""
    x = random(3, 4)
    first = {"cache": random(0, 4), "x": x, "c": FALSE}
    model = check(text.format("Relu(x)"), first, {"cache": x, "x": x, "c": TRUE})
    with pytest.raises(graven.Error, match="'n' is 0 on axis 0 of input 'cache"):
        model.run(first | {"c": TRUE})
    with pytest.raises(graven.Error, match="dimension 'n' is"):
        compiled(text.format("Add(x, real)")).run(first)


def test_a_condition_that_shapes_decide_is_folded(tmp_path):
    text = """g (float[n, 4] x) => (float[n, 4] y) <int64[1] one = {1}> {
        columns = Shape<start = 1>(x)  c = Equal(columns, one)
        y = If(c) <then_branch = a () => (float[n, 4] t) { t = Frobnicate(x) },
                   else_branch = b () => (float[n, 4] t) { t = Neg(x) }>
    }"""
    assert np.array_equal(compiled(text).run({"x": random(2, 4)})["y"], -random(2, 4))


RECURRENCE = """g (float[n, 3] x, int64 limit, float stop)
    => (float[3] last, float[?, 3] grown, float[?, 3] all)
        <float[3] h0 = {0, 0, 0}, float[0, 3] none = {}, int64[1] first = {0}, bool yes = {1}> {
    last, grown, all = Loop(limit, yes, h0, none) <body = b (int64 i, bool go, float[3] h, float[?, 3] g)
            => (bool more, float[3] next, float[?, 3] longer, float[3] seen) {
        row = Gather(x, i)  sum = Add(row, h)  next = Tanh(sum)
        flat = Unsqueeze(next, first)  longer = Concat<axis = 0>(g, flat)  seen = Identity(h)
        top = ReduceMax<keepdims = 0>(next)  more = Less(top, stop)
    }>
}"""


@on_every_device
def test_a_loop_carries_grows_and_collects(device):
    x = random(40, 3)
    runs = [(40, 2), (1, 2), (7, 2), (40, 0.9)]
    model = check(RECURRENCE, *({"x": x, "limit": n, "stop": np.float32(s)} for n, s in runs), device=device)
    empty = model.run({"x": x, "limit": 0, "stop": 2})
    assert [y.shape for y in empty.values()] == [(3,), (0, 3), (0, 3)]
    with pytest.raises(graven.Error, match=r"out of range"):
        model.run({"x": x, "limit": 41, "stop": 2})


@on_every_device
def test_carried_values_may_trade_places(device):
    text = """g (float[2] a, float[2] b, float[2] c, int64 n)
        => (float[2] p, float[2] q, float[2] r, float[2] s) {
        p, q, r, s = Loop(n, "", a, b, c, c)
            <body = f (int64 i, bool go, float[2] u, float[2] v, float[2] w, float[2] k)
                => (bool more, float[2] v2, float[2] w2, float[2] sum, float[2] k2) {
            more = Identity(go)  v2 = Identity(v)  w2 = Identity(w)  sum = Add(u, v)  k2 = Identity(k)
        }>
    }"""
    feeds = dict(zip("abc", random(3, 2), strict=True))
    check(text, *(feeds | {"n": n} for n in range(7)), device=device)


@on_every_device
def test_nested_bodies_capture_values_and_extents(device):
    text = """g (float[n] x, int64 rounds) => (float[n] y) <int64 two = {2}, int64 nought = {0}> {
        y = Loop(rounds, "", x) <body = outer (int64 i, bool go, float[n] h) => (bool more, float[n] next) {
            more = Identity(go)
            next = Loop(i, "", h) <body = inner (int64 j, bool on, float[n] k) => (bool again, float[n] out) {
                again = Identity(on)  rest = Mod(j, two)  even = Equal(rest, nought)
                out = If(even) <then_branch = a () => (float[n] t) { t = Add(k, x) },
                    else_branch = b ()
                        => (float[n] t) { size = Size(x)  real = Cast<to = 1>(size)  t = Div(k, real) }>
            }>
        }>
    }"""
    check(text, {"x": random(3), "rounds": 5}, {"x": random(7), "rounds": 2}, device=device)


@on_every_device
def test_scan_takes_any_axes_and_directions(device):
    text = """g (float[2] h0, float[2, n] x, float[n, 2] z) => (float[2] h, float[2, n] y) {
        h, y = Scan(h0, x, z) <num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
                scan_output_axes = [1], scan_output_directions = [1],
                body = b (float[2] s, float[2] u, float[2] v) => (float[2] next, float[2] out) {
            out = Mul(s, u)  next = Add(out, v)
        }>
    }"""
    check(text, *({"h0": random(2), "x": random(2, n), "z": random(n, 2)} for n in (5, 1)), device=device)


def test_a_weight_that_a_loop_only_hands_on_is_a_constant(tmp_path):
    text = """g (float[2, 2] x, int64 n) => (y, same) <float[2, 2] w = {0, 1, -1, 0.5}> {
        y, same = Loop(n, "", x, w) <body = b (int64 i, bool go, h, k) => (bool more, next, k2) {
            more = Identity(go)  k2 = Identity(k)  root = Erf(k)  next = MatMul(h, root)
        }>
    }"""
    check(text, *({"x": random(2, 2), "n": n} for n in (3, 0, 1))).save(tmp_path / "m.gvn")
    np.save(tmp_path / "n.npy", 2)
    steps = command(
        "bench", tmp_path / "m.gvn", "-i", f"n={tmp_path}/n.npy", "--profile", "--seconds", 0
    ).stdout
    assert "MatMul" in steps
    assert "Elemwise" not in steps


def test_a_short_loop_whose_rank_changes_is_unrolled():
    text = """g (float[2] x) => (y) <int64 n = {3}, int64[1] axis = {0}> {
        y = Loop(n, "", x) <body = b (int64 i, bool go, h) => (bool more, next) {
            more = Identity(go)  next = Unsqueeze(h, axis)
        }>
    }"""
    assert np.array_equal(compiled(text).run({"x": random(2)})["y"], random(2).reshape(1, 1, 1, 2))


SQUEEZE = """extent = Shape<start = 1, end = 2>({x})  is_one = Equal(extent, one)
    {y} = If(is_one) <then_branch = a () => (t) {{ t = Squeeze({x}, one) }},
        else_branch = b () => (t) {{ t = Identity({x}) }}>"""


def after_squeeze(rest, output="y", squeeze=None, functions=""):
    squeeze = squeeze or SQUEEZE.format(x="x", y="s")
    weights = "<int64[1] one = {1}, int64[2] rows = {-1, 3}, float[3, 2] w = {1, 2, 3, 4, 5, 6}>"
    model = onnx_model(f"g (float[n, m, 3] x) => ({output}) {weights} {{ {squeeze} {rest} }} {functions}")
    model.opset_import.append(helper.make_opsetid("my", 1))
    return model


@on_every_device
def test_branches_of_two_ranks_take_in_their_readers_until_they_agree(device):
    model = after_squeeze(
        "r = Relu(s)  other = Neg(w)  t = Softmax<axis = 1>(r)  f = Reshape(t, rows)  y = MatMul(f, other)"
    )
    check(model, {"x": random(2, 1, 3)}, {"x": random(2, 4, 3)}, device=device)


@pytest.mark.parametrize(
    ("rest", "output"), [("r = Relu(s)  y = Gemm(r, w)", "y"), ("r = Relu(s)  y = Tanh(r)", "float[n, 3] y")]
)
def test_a_reader_or_a_declared_rank_settles_the_branch(rest, output):
    model = check(after_squeeze(rest, output), {"x": random(2, 1, 3)})
    with pytest.raises(graven.Error, match=r"'s'.*ask for its else branch"):
        model.run({"x": random(2, 4, 3)})


def test_a_rank_is_settled_outside_the_function_that_leaves_it_open():
    function = f"""<domain: "my", opset_import: ["" : 20]> Drop (a) => (b) {{
        one = Constant<value_ints = [1]>()  {SQUEEZE.format(x="a", y="b")} }}"""
    model = compiled(after_squeeze("y = Gemm(s, w)", squeeze="s = my.Drop(x)", functions=function))
    expected = random(2, 1, 3)[:, 0] @ np.arange(1, 7).reshape(3, 2)
    assert relative_error(model.run({"x": random(2, 1, 3)})["y"], expected) < 1e-6


def squeezed_side_by_side(extents):
    """Each input is squeezed, and all are joined."""
    names = [f"x{index}" for index in range(len(extents))]
    inputs = ", ".join(f"float[2, {extent}, 3] {name}" for name, extent in zip(names, extents, strict=True))
    squeezes = [
        SQUEEZE.format(x=x, y=f"s{x}").replace("extent", f"n{x}").replace("is_one", f"c{x}") for x in names
    ]
    total = f"sum = Sum({', '.join(f's{x}' for x in names)})  y = Reshape(sum, flat)"
    constants = "int64[1] one = {1}, int64[1] flat = {-1}"
    return f"g ({inputs}) => (y) <{constants}> {{ {' '.join(squeezes)} {total} }}"


def test_one_choice_decides_all_branches_with_its_condition():
    feeds = [{f"x{index}": random(2, m, 3) + index for index in range(12)} for m in (1, 4)]
    check(squeezed_side_by_side(["m"] * 12), *feeds)
    with pytest.raises(graven.Error, match="--shape m"):
        compiled(squeezed_side_by_side([f"m{index}" for index in range(12)]))


def test_a_body_may_declare_its_iteration_as_a_vector():
    text = """g (int64 n) => (numbers, conditions) {
        numbers, conditions = Loop(n, "") <body = b (int64[1] i, bool[1] go) => (more, number, condition) {
            more = Identity(go)  number = Identity(i)  condition = Identity(go)
        }>
    }"""
    assert [y.shape for y in compiled(text).run({"n": 2}).values()] == [(2, 1), (2, 1)]


def test_a_rank_that_nothing_settles_is_refused_with_advice_that_works():
    model = after_squeeze("y = Relu(s)")
    with pytest.raises(graven.Error, match=r"nothing after it settles the rank.*--shape m=N"):
        compiled(model)
    assert compiled(model, shapes={"m": (1,)}).run({"x": random(2, 1, 3)})["y"].shape == (2, 3)


def test_the_report_lists_gaps_inside_bodies(tmp_path):
    text = """g (float[2] x, bool c) => (float[2] y, float[2] z) {
        y = If(c) <then_branch = a () => (t) { t = Relu<beta = 1>(x) },
            else_branch = b () => (u) { u = StringNormalizer(x) }>
        z = Loop("", c, y) <body = f (i, go, h) => (more, next) { more = Identity(go)  next = Frobnicate(h) }>
    }"""
    onnx.save(onnx_model(text), tmp_path / "m.onnx")
    lines = refusal("compile", tmp_path / "m.onnx", "-o", tmp_path / "m.gvn").splitlines()[1:]
    assert [line.strip() for line in lines] == [
        "Relu: attribute 'beta' is not supported (at node 't')",
        "StringNormalizer: the operator is not supported (at node 'u')",
        "Frobnicate: unknown operator (at node 'next')",
    ]


def nested_loops(depth, innermost):
    body = innermost
    for level in reversed(range(depth)):
        body = f"""h{level}_out = Loop(n, "", h{level}) <body = b (i{level}, go{level}, h{level + 1})
            => (go{level}, h{level + 1}_out) {{ {body} }}>"""
    return f"g (float[1] h0, int64 n) => (h0_out) {{ {body} }}"


def test_a_gap_in_deeply_nested_loops_is_reported_without_exponentially_many_attempts():
    with pytest.raises(graven.Error, match="Frobnicate"):
        compiled(nested_loops(28, "h28_out = Frobnicate(h28)"))
    assert compiled(nested_loops(28, "h28_out = Neg(h28)")).run({"h0": [2], "n": 1})["h0_out"] == -2


@pytest.fixture
def layers_in_a_loop(tmp_path):
    text = """g (float[8, 32] x, int64 n) => (float[8, 32] y) {
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[8, 32] h) => (bool go, float[8, 32] next) {
            product = MatMul(h, w)  biased = Add(product, bias)  next = Relu(biased)
        }>
    }"""
    onnx.save(onnx_model(text, w=random(32, 32) / 4, bias=random(32)), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def body_operators(path):
    nodes = json.loads(command("inspect", path, "--json").stdout)["nodes"]
    (body,) = next(node["bodies"] for node in nodes if node["op"] == "While")
    return [(node["op"], node["outputs"][0]["dtype"]) for node in body["nodes"] if node["inputs"]]


@pytest.mark.parametrize(
    ("precision", "operator", "tolerance"),
    [("fp32", ("MatMul", "float32"), 1e-6), ("fp16", ("MatMul", "float16"), 3e-3), ("int8", None, 5e-2)],
)
def test_passes_and_precisions_reach_into_bodies(layers_in_a_loop, precision, operator, tolerance):
    feeds = {"x": random(8, 32), "n": np.array(3)}
    output = layers_in_a_loop.with_suffix(".gvn")
    graven.compile(
        layers_in_a_loop, output, precision=precision, calibrate=[feeds] if operator is None else None
    )
    operators = body_operators(output)
    assert (operator or ("QuantizedMatMul", "float32")) in operators
    assert "Elemwise" not in dict(operators)
    expected = feeds["x"]
    for _ in range(3):
        expected = np.maximum(expected @ (random(32, 32) / 4) + random(32), 0)
    assert relative_error(graven.load(output).run(feeds)["y"], expected) < tolerance


def test_verify_the_profile_and_drawings_reach_into_bodies(layers_in_a_loop, tmp_path):
    np.save(tmp_path / "n.npy", np.array(3))
    np.save(tmp_path / "x.npy", random(8, 32))
    inputs = ["--input", f"n={tmp_path / 'n.npy'}", "--input", f"x={tmp_path / 'x.npy'}"]
    report = command(
        "verify", layers_in_a_loop, *inputs, "--precision", "fp16", "--tolerance", "1e-6", status=1
    )
    assert "'product'" in report.stdout + report.stderr

    output = tmp_path / "m.gvn"
    graven.compile(layers_in_a_loop, output, freeze={"n": 300})
    (step,) = json.loads(command("bench", output, "--profile", "--json", "--seconds", 0).stdout)["nodes"]
    assert (step["op"], step["calls"]) == ("MatMul", 300)
    assert "loop: product" in command("inspect", output, "--dot").stdout
    command("tune", output, "-o", output)
    assert json.loads(command("inspect", output, "--json").stdout)["tuning"]


def test_what_a_loop_collects_counts_against_the_memory_limit(tmp_path):
    text = """g (float[1000] x) => (y) {
        y = Loop("", "") <body = b (int64 i, bool go) => (bool go, float[1000] row) { row = Neg(x) }>
    }"""
    onnx.save(onnx_model(text), tmp_path / "m.onnx")
    graven.compile(tmp_path / "m.onnx", tmp_path / "m.gvn")
    with pytest.raises(graven.Error, match=r"what a loop collects.*memory limit"):
        graven.load(tmp_path / "m.gvn", memory_limit=10**6).run({"x": random(1000)})
