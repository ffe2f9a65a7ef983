"""What has been loaded does not depend on its file any more."""

import os
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest

import graven
from graven import train
from harness import graven as command
from harness import onnx_model, random, relative_error


def saved(folder, depth, tuned=False):
    graph = graven.Graph()
    graph.output("y", graph.input("x", ["n", depth]) @ random(depth, 256) + random(256))
    graven.compile(graph, folder / "m.gvn")
    if tuned:
        command("tune", folder / "m.gvn", "-o", folder / "m.gvn", "--shape", "n=9", "--threads", 1)
    return folder / "m.gvn"


def check_answers(model, depth):
    for rows in (9, 1, 40):
        x = random(rows, depth)
        assert relative_error(model.run({"x": x})["y"], x @ random(depth, 256) + random(256)) < 1e-5


def overwrite(path):
    path.write_bytes(b"\x3f" * path.stat().st_size)


def truncate(path):
    os.truncate(path, 0)


def is_mapped(path):
    return str(path) in Path("/proc/self/maps").read_text()


# The weights of the deeper one are many enough for a temporary file.
@pytest.mark.parametrize(("depth", "tuned"), [(64, False), (64, True), (9000, False)])
@pytest.mark.parametrize("spoil", [overwrite, truncate])
def test_a_model_outlives_its_file(tmp_path, depth, tuned, spoil):
    path = saved(tmp_path, depth, tuned)
    used, fresh = graven.load(path, threads=1), graven.load(path, threads=1)
    used.run({"x": random(9, depth)})
    assert not is_mapped(path)
    spoil(path)
    for model in (used, fresh, pickle.loads(pickle.dumps(fresh))):
        check_answers(model, depth)
    fresh.save(path)
    check_answers(graven.load(path), depth)


@pytest.mark.parametrize("exists", [True, False])
def test_large_weights_go_to_a_nameless_file_or_else_to_memory(tmp_path, monkeypatch, exists):
    scratch = tmp_path / "scratch"
    if exists:
        scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    model = graven.load(path := saved(tmp_path, 9000))
    assert is_mapped(scratch) == exists
    assert list(scratch.glob("*")) == []
    truncate(path)
    check_answers(model, 9000)
    del model
    assert not is_mapped(scratch)


def test_mapping_is_an_option(tmp_path):
    path = saved(tmp_path, 64, tuned=True)
    model = graven.load(path, threads=1, map_file=True)
    assert is_mapped(path)
    check_answers(model, 64)
    np.save(tmp_path / "x.npy", random(9, 64))
    command("run", path, "--map-file", "--threads", 1, "-i", f"x={tmp_path}/x.npy", "-o", tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "output_0.npy"), model.run({"x": random(9, 64)})["y"])


@pytest.mark.parametrize("spoil", [overwrite, truncate])
def test_a_graph_outlives_its_onnx_files(tmp_path, spoil):
    text = "g (float[n, 64] x) => (float[n, 256] y) { a = MatMul(x, w) y = Add(a, b) }"
    source = onnx_model(text, w=random(64, 256), b=random(256))
    onnx.save(source, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    graph = graven.Graph()
    graph.output("y", train.add_onnx(graph, tmp_path / "m.onnx").outputs["y"])
    assert not is_mapped(tmp_path)
    spoil(tmp_path / "m.onnx")
    spoil(tmp_path / "m.data")
    graven.compile(graph, tmp_path / "m.gvn")
    check_answers(graven.load(tmp_path / "m.gvn"), 64)
