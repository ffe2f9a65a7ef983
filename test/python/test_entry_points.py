import json
import pickle

import numpy as np
import onnx
import pytest

import graven
from graven import train
from harness import graven as command
from harness import onnx_model, refusal

WEIGHT = np.random.default_rng(0).standard_normal((200, 200)).astype(np.float32)


@pytest.fixture
def parts(tmp_path):
    paths = {}
    for name, step in {"encode": "Relu", "decode": "Neg"}.items():
        model = onnx_model(
            f"g (float[N, 200] x) => (float[N, 200] y) {{ t = MatMul(x, w) y = {step}(t) }}", w=WEIGHT
        )
        onnx.helper.set_model_props(model, {"vocabulary": "ab\u00e9", "part": name})
        onnx.save(model, tmp_path / f"{name}.onnx")
        paths[name] = tmp_path / f"{name}.gvn"
        graven.compile(tmp_path / f"{name}.onnx", paths[name], metadata={"owner": "me"})
    return paths


def test_linked_files_share_their_weights(parts, tmp_path):
    graven.link(parts, tmp_path / "both.gvn")
    assert (tmp_path / "both.gvn").stat().st_size < 1.1 * WEIGHT.nbytes
    model = graven.load(tmp_path / "both.gvn")
    assert model.entry_points == ("encode", "decode")
    assert model.metadata == {
        "vocabulary": "ab\u00e9",
        "owner": "me",
        "part": "encode",
        "decode.part": "decode",
    }
    x = np.eye(200, dtype=np.float32)[:3]
    np.testing.assert_array_equal(model.run({"x": x})["y"], np.maximum(WEIGHT[:3], 0))
    decoder = pickle.loads(pickle.dumps(model.entry_point("decode")))
    np.testing.assert_array_equal(decoder.run({"x": x})["y"], -WEIGHT[:3])
    with pytest.raises(graven.Error, match="no entry point named 'other'; it has 'encode', 'decode'"):
        model.entry_point("other")


def test_commands_take_an_entry_point(parts, tmp_path):
    both = tmp_path / "both.gvn"
    command("link", *(f"{name}={path}" for name, path in parts.items()), "-o", both)
    command("tune", both, "--entry", "decode", "--shape", "N=3", "-o", both)
    assert json.loads(command("inspect", both, "--json").stdout)["entry_points"] == ["encode", "decode"]
    np.save(tmp_path / "x.npy", np.eye(200, dtype=np.float32)[:3])
    command("run", both, "--entry", "decode", "-i", f"x={tmp_path / 'x.npy'}", "-o", tmp_path / "out")
    np.testing.assert_array_equal(np.load(tmp_path / "out/output_0.npy"), -WEIGHT[:3])
    assert "would replace" in refusal("link", f"a={parts['encode']}", "-o", parts["encode"])
    assert "named 'a'" in refusal("link", f"a={parts['encode']}", f"a={parts['decode']}", "-o", both)
    assert "several entry points" in refusal("link", f"a={both}", "-o", tmp_path / "nested.gvn")


def counter(path, names, start=0):
    """Adds 1 to the first of these states, and gives the sum of all."""
    graph = graven.Graph()
    first, *others = (graph.state(name, np.float32([start])) for name in names)
    graph.output("y", sum(others, graven.ops.update(first + 1, first)))
    graven.compile(graph, path)
    return path


def test_entry_points_share_states_by_name(tmp_path):
    graven.link(
        {"a": counter(tmp_path / "a.gvn", "ab"), "b": counter(tmp_path / "b.gvn", "bca")}, tmp_path / "m.gvn"
    )
    a = graven.load(tmp_path / "m.gvn")
    b = a.entry_point("b")
    assert [model.run({})["y"][0] for model in (a, a, b, a)] == [1, 2, 3, 4]
    assert {name: value[0] for name, value in b.state().items()} == {"a": 3, "b": 1, "c": 0}
    with pytest.raises(graven.Error, match="starts the state 'a' from another value"):
        graven.link({"a": tmp_path / "a.gvn", "c": counter(tmp_path / "c.gvn", "a", 5)}, tmp_path / "m.gvn")


def test_freeze_takes_the_chosen_entry_point(parts, tmp_path):
    graven.link(parts, tmp_path / "both.gvn")
    decoder = graven.load(tmp_path / "both.gvn").entry_point("decode")
    train.freeze(decoder, tmp_path / "frozen.gvn", ["y"])
    x = np.eye(200, dtype=np.float32)[:3]
    np.testing.assert_array_equal(graven.load(tmp_path / "frozen.gvn").run({"x": x})["y"], -WEIGHT[:3])


def test_algorithms_are_listed_and_left_out_by_name(parts):
    listed = {row["name"]: row["kind"] for row in json.loads(command("algorithms", "--json").stdout)}
    assert (listed["gemv"], listed["separable"]) == ("algorithm", "fusion rule")
    flags = ["--shape", "N=1", "--seconds", 0, "--profile", "--json"]
    for extra, expected in (([], "gemv"), (["--disable-algorithm", "gemv"], "gemm")):
        assert (
            json.loads(command("bench", parts["encode"], *flags, *extra).stdout)["nodes"][0]["algorithm"]
            == expected
        )
    with pytest.raises(graven.Error, match="no algorithm or fusion rule 'fast'"):
        graven.load(parts["encode"], disable_algorithms="fast")
