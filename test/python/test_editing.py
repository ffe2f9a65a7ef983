import gc
import json

import decoders
import numpy as np
import onnx
import onnxruntime
import pytest

import graven
import harness
from graven import ops, train
from harness import onnx_model, random

TEXT = """g (float[n, 4, h, w] x, float[n, 3] extra) => (float[n, 3] y) {
    [stem] a = Conv<strides = [2, 2]>(x, w1, b1)
    [act] b = Relu(a)
    [inner] c = Conv<pads = [1, 1, 1, 1]>(b, w2)
    [skip] d = Add(b, c)
    [act2] e = Relu(d)
    [pool] f = GlobalAveragePool(e)
    [flat] g = Flatten(f)
    [fc] logits = Gemm<transB = 1>(g, w3, b3)
    [sum] y = Add(logits, extra)
}"""
WEIGHTS = dict(w1=random(8, 4, 3, 3), b1=random(8), w2=random(8, 8, 3, 3) / 8, w3=random(3, 8), b3=random(3))
# As many channels as rows and columns, so that a wrong layout has the right shape.
FEEDS = {"x": random(2, 4, 17, 17), "extra": random(2, 3)}


@pytest.fixture
def source(tmp_path):
    model = onnx_model(TEXT, **WEIGHTS)
    onnx.helper.set_model_props(model, {"labels": "a,b,c"})
    onnx.save(model, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.fixture
def truth():
    model = onnx_model(TEXT, **WEIGHTS)
    names = [*"abcdefg", "logits"]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return dict(
        zip(
            ["y", *names],
            onnxruntime.InferenceSession(model.SerializeToString()).run(None, FEEDS),
            strict=True,
        )
    )


@pytest.fixture
def run(tmp_path):
    def run(graph, feeds=FEEDS):
        graven.compile(graph, tmp_path / "run.gvn")
        return graven.load(tmp_path / "run.gvn").run({name: feeds[name] for name in graph.inputs})

    return run


def assert_close(results, truth):
    for name, value in results.items():
        np.testing.assert_allclose(value, truth[name], 1e-4, 1e-4, err_msg=name, strict=True)


def test_nodes_show_their_params_and_have_unique_names(source):
    graph = graven.read(source)
    nodes = {node.name: node for node in graph.nodes}
    assert len(nodes) == len(graph.nodes)
    assert (nodes["act"].operator, nodes["act"].kind, nodes["act"].outputs) == (
        "Elemwise",
        "relu",
        [graph.tensors["b"]],
    )
    convolution = graph.tensors["c"].node
    assert (convolution.param["pads_begin"], convolution.param["format"]) == ([1, 1], "nchw")
    assert convolution.policy == graven.Policy(("heuristic",), None)
    assert graph.tensor("fc") == graph.tensors["logits"]
    np.testing.assert_array_equal(nodes["w3"].value, WEIGHTS["w3"])
    with pytest.raises(ValueError, match="read-only"):
        nodes["w3"].value[0] = 0
    assert (list(graph.inputs), list(graph.outputs), graph.parameters) == (["x", "extra"], ["y"], {})
    assert graph.metadata["labels"] == "a,b,c"


def test_the_param_of_every_golden_node_builds_it_again():
    def rebuilt(rewriter, node, inputs):
        if node.operator in ("Require", "CheckShapes"):  # Their params hold text and bytes.
            assert node.param
            return None
        copy = rewriter.copy(node, inputs, **node.param)
        assert (copy[0] if isinstance(copy, list) else copy).node.param == node.param
        return copy

    files = sorted((harness.ROOT / "test/golden").glob("*/*-*.gvn"))
    assert len(files) > 100
    for file in files:
        graven.rewrite(graven.read(file), rebuilt)


def test_names_and_policies_survive_a_file_and_show_in_inspect(tmp_path):
    graph = graven.Graph()
    x = graph.input("x", [2, 2])
    with graph.scope("block"), graph.policy("profile", "reproducible", workspace_limit=64), graph.scope("fc"):
        graph.output("y", x @ x)
    graven.compile(graph, tmp_path / "m.gvn")
    node = graven.read(tmp_path / "m.gvn").outputs["y"].node
    assert (node.name, node.policy) == ("block.fc", (("profile", "reproducible"), 64))
    shown = json.loads(harness.graven("inspect", tmp_path / "m.gvn", "--json").stdout)["nodes"]
    assert [(node["name"], node["policy"]) for node in shown] == [
        ("x", {"strategy": ["Heuristic"], "workspace_limit": None}),
        ("block.fc", {"strategy": ["Profile", "Reproducible"], "workspace_limit": 64}),
    ]


def test_a_cut_gives_any_tensor_and_drops_the_inputs_that_it_does_not_need(source, truth, run):
    part = graven.read(source).cut([*"abcdefg"])
    assert list(part.inputs) == ["x"]
    assert_close(run(part), truth)


def test_a_compiled_file_is_cut_in_the_layout_of_its_source(source, truth, run, tmp_path):
    graven.compile(source, tmp_path / "m.gvn")
    for _ in range(2):
        graph = graven.read(tmp_path / "m.gvn")
        assert graph.tensors.keys() >= {"b", "e", "g"}
        assert_close(run(graph.cut(list(graph.tensors))), truth)
        assert graph.metadata["labels"] == "a,b,c"
        graven.compile(graven.rewrite(graph, lambda *_: None), tmp_path / "again.gvn")
        (tmp_path / "again.gvn").replace(tmp_path / "m.gvn")
    with pytest.raises(graven.Error, match="no tensor named 'a'"):  # It is fused with its activation.
        graph.cut("a")


def test_a_cut_can_begin_inside(source, truth, run):
    graph = graven.read(source)
    tail = graph.cut({"scores": graph.tensors["logits"]}, inputs={"features": "b"})
    assert list(tail.inputs) == ["features"]
    assert_close(run(tail, {"features": truth["b"]}), {"scores": truth["logits"]})


def test_a_cut_that_begins_inside_renames_the_extents_that_later_nodes_use(run):
    graph = graven.Graph()
    pooled = ops.pooling(graph.input("x", [1, 1, "h", "w"]), window=[3, 3], strides=[2, 2])
    tail = graph.cut({"y": pooled.reshape(-1)}, {"pooled": pooled})
    assert list(tail.inputs) == ["pooled"]
    assert_close(run(tail, {"pooled": random(1, 1, 3, 5)}), {"y": random(1, 1, 3, 5).ravel()})


def test_a_cut_keeps_an_input_for_its_extents_and_the_update_of_a_state(tmp_path):
    graph = graven.Graph()
    x, total, other = graph.input("x", ["n"]), graph.state("total", 1), graph.state("other", 0)
    ops.update(total * 2, total)
    ops.update(other + graph.input("unread", []), other)
    graven.compile(graph.cut({"y": ops.broadcast(total, dims=x.shape)}), tmp_path / "m.gvn")
    model = graven.load(tmp_path / "m.gvn")
    assert [model.run({"x": [0, 0]})["y"].tolist() for _ in range(2)] == [[1, 1], [2, 2]]


def test_outputs_cut_before_what_cannot_be_imported(tmp_path):
    text = "g (float[2] x, float[2] z) => (float[2] y) { a = Neg(x) [twice] b = Add(a, a) y = Unheard(b, z) }"
    onnx.save(onnx_model(text), tmp_path / "m.onnx")
    harness.graven("compile", "--outputs", "twice,a", tmp_path / "m.onnx", "-o", tmp_path / "m.gvn")
    results = graven.load(tmp_path / "m.gvn").run({"x": [1, 2]})
    assert [(name, list(value)) for name, value in results.items()] == [("twice", [-2, -4]), ("a", [-1, -2])]
    assert list(graven.read(tmp_path / "m.onnx", outputs="b").outputs) == ["b"]
    refusal = harness.refusal("compile", tmp_path / "m.onnx", "--outputs", "c", "-o", tmp_path / "m.gvn")
    assert "no tensor named 'c'; there are 'a', 'b'" in refusal


def test_a_call_puts_preprocessing_in_front_and_a_head_behind(source, run):
    network = graven.read(source)
    graph = graven.Graph()
    pixels = graph.input("pixels", ["batch", 17, "width", 4], "uint8")
    y = network((pixels.astype("float32") / 255).transpose(0, 3, 1, 2), extra=np.ones((2, 3), np.float32))[
        "y"
    ]
    graph.output("y", y[:, 0])
    graph.output("b", graph.tensors["b"])
    values = np.random.default_rng(0).integers(256, size=(2, 17, 9, 4), dtype=np.uint8)
    feeds = {"x": values.transpose(0, 3, 1, 2) / np.float32(255), "extra": np.ones((2, 3), np.float32)}
    expected = run(network.cut(["y", "b"]), feeds)
    assert_close(run(graph, {"pixels": values}), {"y": expected["y"][:, 0], "b": expected["b"]})
    with pytest.raises(graven.Error, match="a graph is called with"):
        run(graph, {"pixels": values[:1]})


def test_a_bad_call_is_refused(source):
    network, graph = graven.read(source), graven.Graph()
    x, extra = graph.input("x", [2, 4, 9, 9]), graph.input("extra", [2, 3])
    for arguments, message in [
        ((x,), r"takes the inputs \[x, extra\], not \[x\]"),
        ((x[:, :3], extra), r"input 'x' is given float32\[2, 3, 9, 9\]"),
        ((x, extra[:1]), r"input 'extra' is given float32\[1, 3\], but the graph takes float32\[2, 3\]"),
        ((x, network.inputs["extra"]), "belongs to another graph"),
        ((FEEDS["x"], FEEDS["extra"]), "called on variables"),
        (network.inputs.values(), "cannot call itself"),
    ]:
        with pytest.raises(graven.Error, match=message):
            network(*arguments)


def growing_graph():
    """The positive elements, doubled in number and in value twice."""
    graph = graven.Graph()
    x = graph.input("x", ["n"])

    def step(_, carried):
        return graven.Iteration(
            ops.concat(carried, ops.relu(carried)) * 2 + ops.broadcast(x.sum() * 0, dims=x.shape)[0]
        )

    graph.output("y", graven.while_loop(step, x[x > 0], limit=2))
    return graph


def test_a_graph_with_loops_and_sizes_from_data_can_be_called_twice_and_in_a_branch(run):
    callee, graph = growing_graph(), graven.Graph()
    x = graph.input("x", ["n"])
    graph.output("once", callee(x)["y"])
    graph.output("twice", callee(callee(x[1:])["y"])["y"])
    graph.output("branch", graven.if_then_else(x[0] > 0, lambda: callee(-x)["y"], lambda: x))
    results = run(graph, {"x": np.array([1, -2, 3], np.float32)})
    np.testing.assert_equal(results, {"once": [4, 12] * 4, "twice": [48] * 16, "branch": [8] * 4})


def test_calls_share_states_unless_their_scopes_differ(source):
    network, graph = graven.read(source, outputs="b", trainable="w1"), graven.Graph()
    x = graph.input("x", [2, 4, 9, 9])
    network(x), network(-x)
    with graph.scope("teacher"):
        network(x)
    assert list(graph.parameters) == ["w1", "teacher.w1"]
    other = graven.Graph()
    other.state("w1", 0)
    with pytest.raises(graven.Error, match="another state named 'w1'"):
        network(other.input("x", [2, 4, 9, 9]))


def relu_to_negate(rewriter, node, inputs):
    return -inputs[0] if node.kind == "relu" else None


def test_a_pass_keeps_names_and_leaves_the_old_graph_alone(source, truth, run):
    graph = graven.read(source)
    changed = graven.rewrite(graph, relu_to_negate)
    assert (changed.tensors["b"].node.name, changed.tensors["b"].node.kind) == ("act", "negate")
    assert_close(run(changed.cut("b")), {"b": -truth["a"]})
    assert_close(run(graph), truth)


def test_a_pass_reaches_into_loops(run):
    changed = graven.rewrite(growing_graph(), relu_to_negate)
    assert "negate" in [node.kind for node in changed.outputs["y"].node.bodies[0].nodes]
    assert run(changed, {"x": np.ones(1, np.float32)})["y"].tolist() == [4, -4, -4, 4]


def test_a_pass_can_ask_for_readers_and_change_fields_and_weights(source, truth, run):
    def rule(rewriter, node, inputs):
        if node.name == "w2":
            return rewriter.graph.constant(-node.value)
        if node.name == "skip":
            assert [reader.name for reader in rewriter.readers(node.inputs[0])] == ["inner", "skip"]
            assert rewriter.use_count(node.inputs[0]) == 2 and rewriter[node.inputs[0]] == inputs[0]
            return rewriter.copy(node, inputs, mode="subtract")
        return None

    assert_close(run(graven.rewrite(graven.read(source), rule)), truth)


@pytest.mark.parametrize(
    ("replace", "message"),
    [
        (lambda rewriter, node, inputs: inputs[0][:, :2], "a rewrite changed Elemwise 'act' from"),
        (lambda rewriter, node, inputs: inputs * 2, "2 outputs instead of 1"),
        (lambda rewriter, node, inputs: -node.inputs[0], "a variable of another graph for 'act'"),
        (lambda rewriter, node, inputs: 1, "gave int for 'act'"),
        (lambda rewriter, node, inputs: rewriter[node.outputs[0]], "has not been visited"),
        (lambda rewriter, node, inputs: rewriter.readers(inputs[0]), "not one of the old graph"),
        (lambda rewriter, node, inputs: rewriter.readers(-node.inputs[0]), "not one of the old graph"),
    ],
)
def test_a_bad_pass_is_refused_and_what_it_kept_stays_valid(source, replace, message):
    kept = []

    def rule(rewriter, node, inputs):
        if node.name != "act":
            return None
        kept.extend([rewriter, node, inputs[0]])
        return replace(rewriter, node, inputs)

    with pytest.raises(graven.Error, match=message):
        graven.rewrite(graven.read(source), rule)
    gc.collect()
    rewriter, node, var = kept
    assert (node.name, var.node.name) == ("act", "stem")
    with pytest.raises(graven.Error, match="serves only the call"):
        rewriter.use_count(node.inputs[0])


def test_untrained_weights_compile_as_those_of_the_file_do(source, tmp_path):
    graph = graven.Graph()
    graph.output("y", train.add_onnx(graph, source).outputs["y"])
    graven.compile(graph, tmp_path / "added.gvn")
    graven.compile(source, tmp_path / "direct.gvn")
    added, direct = (
        [node.kind for node in graven.read(tmp_path / name).nodes] for name in ("added.gvn", "direct.gvn")
    )
    assert sorted(added) == sorted(direct)


def test_what_was_read_is_not_written_over(source):
    graph = graven.Graph()
    graph.output(
        "b", graven.rewrite(graven.read(source).cut("b"), relu_to_negate)(graph.input("x", [1, 4, 5, 5]))["b"]
    )
    for model in (graph, {"main": graph}):
        with pytest.raises(graven.Error, match=r"m\.onnx"):
            graven.compile(model, source)
    assert onnx.load(source).graph.name == "g"


def test_a_decoder_that_is_cut_and_called_keeps_its_cache(tmp_path):
    onnx.save(decoders.group_query(), tmp_path / "m.onnx")
    graven.compile(tmp_path / "m.onnx", tmp_path / "m.gvn", stateful=True)
    decoder, graph = graven.read(tmp_path / "m.gvn").cut("logits"), graven.Graph()
    inputs = [
        graph.input("input_ids", ["n", "new"], "int64"),
        graph.input("attention_mask", ["n", "all"], "int64"),
    ]
    with graph.scope("decoder"):
        graph.output("logits", decoder(*inputs)["logits"])
    graven.compile(graph, tmp_path / "called.gvn")
    original, called = graven.load(tmp_path / "m.gvn"), graven.load(tmp_path / "called.gvn")
    for length in range(1, 4):
        feeds = {"input_ids": [[length]], "attention_mask": [[1] * length]}
        assert_close(called.run(feeds), original.run(feeds))
