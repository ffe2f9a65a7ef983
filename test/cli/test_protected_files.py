"""No command writes over a file that it reads, and `run` writes all of its outputs or none."""

import os
import resource
import subprocess

import numpy as np
import onnx
import pytest

import graven as package
from graven import train
from harness import BUILD, graven, onnx_model, random, refusal

SCALED = "g (float[2, 40] x, float k) => (float[2, 30] y) { a = MatMul(x, w) y = Mul(a, k) }"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx_model(SCALED, w=random(40, 30)), "m.onnx", save_as_external_data=True, location="m.data")
    os.mkdir("samples")
    np.save("samples/x.npy", random(2, 40))
    np.save("k.npy", np.float32(3))
    graven("compile", "m.onnx", "--freeze", "k=k.npy", "-o", "m.gvn")
    return tmp_path


def another_name(path, kind):
    if kind == "spelling":
        return f"{os.getcwd()}/samples/../{path}"
    (os.symlink if kind == "symbolic link" else os.link)(path, "alias")
    return "alias"


NAMES = pytest.mark.parametrize("kind", ["spelling", "symbolic link", "hard link"])


@NAMES
@pytest.mark.parametrize("victim", ["m.onnx", "m.data", "k.npy", "samples/x.npy"])
def test_compile_keeps_what_it_reads(folder, victim, kind):
    output = another_name(victim, kind)
    before = contents(folder)
    flags = ["--freeze", "k=k.npy", "--precision", "int8", "--calibrate", "samples"]
    assert "would replace the input" in refusal("compile", "m.onnx", *flags, "-o", output)
    assert contents(folder) == before


@NAMES
def test_a_trace_keeps_the_model_and_tune_may_replace_it(folder, kind):
    output = another_name("m.gvn", kind)
    before = contents(folder)
    assert "would replace the input" in refusal("bench", "m.gvn", "--seconds", 0, "--trace", output)
    assert contents(folder) == before
    graven("tune", "m.gvn", "-o", output)
    assert "tuning" in graven("inspect", output).stdout


@pytest.mark.parametrize("name", ["output_0.npy", "output_7.npy"])
@pytest.mark.parametrize("victim", ["m.gvn", "samples/x.npy"])
def test_run_keeps_what_it_reads(folder, victim, name):
    os.rename(victim, name)
    os.symlink(folder / name, victim)
    before = contents(folder)
    assert "would replace the input" in refusal("run", "m.gvn", "-i", "x=samples/x.npy", "-o", ".")
    assert contents(folder) == before


def test_python_keeps_what_it_reads(folder):
    before = contents(folder)
    graph = package.Graph()
    graph.output("y", train.add_onnx(graph, "m.onnx").outputs["y"])
    calibrated = {"precision": "int8", "calibrate": "samples", "freeze": {"k": np.float32(3)}}
    for write in (
        lambda: package.compile("m.onnx", "m.data"),
        lambda: package.compile("m.onnx", "samples/x.npy", **calibrated),
        lambda: package.compile(graph, "m.onnx"),
        lambda: package.compile(graph, "m.data"),
        lambda: train.freeze(package.load("m.gvn"), "m.gvn", ["y"]),
    ):
        with pytest.raises(package.Error, match="would replace the input"):
            write()
    package.load("m.gvn").save("m.gvn")
    assert contents(folder) == before


@pytest.fixture
def run_three(folder):
    """The arguments that write a small, a large and a small output over those of an earlier model."""
    graph = package.Graph()
    x = graph.input("x", [2, 40])
    for name, value in {"a": x.sum(), "b": x @ random(40, 5000), "c": x.max()}.items():
        graph.output(name, value)
    package.compile(graph, "three.gvn")
    os.mkdir("out")
    for name in ("output_0.npy", "output_1.npy", "output_3.npy"):
        (folder / "out" / name).write_text("earlier")
    return ["run", "three.gvn", "-i", "x=samples/x.npy", "-o", "out"]


def test_run_removes_stale_outputs_and_nothing_else(folder, run_three):
    unrelated = ["notes.txt", "output_03.npy", "output_4.npy.bak", "output_x.npy", "output_5.npy/inner"]
    os.mkdir("out/output_5.npy")
    for name in unrelated:
        (folder / "out" / name).write_text("mine")
    os.symlink("notes.txt", "out/output_6.npy")
    assert "removed 'out/output_3.npy'" in graven(*run_three).stderr
    assert sorted(contents(folder / "out")) == sorted([*unrelated, *(f"output_{i}.npy" for i in range(3))])
    assert np.load("out/output_1.npy").shape == (2, 5000)


@pytest.mark.parametrize(
    ("obstruct", "cause"),
    [(os.mkdir, "not a regular file"), (lambda path: os.symlink("output_0.npy", path), "links to one file")],
)
def test_run_writes_nothing_if_one_output_has_no_place(folder, run_three, obstruct, cause):
    obstruct("out/output_2.npy")
    before = contents(folder)
    assert cause in refusal(*run_three)
    assert contents(folder) == before


def test_run_writes_nothing_if_the_disk_fills(folder, run_three):
    before = contents(folder)
    result = subprocess.run(
        [BUILD / "bin/graven", *run_three],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000)),
        restore_signals=False,
        capture_output=True,
    )
    assert (result.returncode, result.stdout) == (1, b"")
    assert contents(folder) == before
