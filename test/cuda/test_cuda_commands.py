import json
import subprocess

import numpy as np
import onnx
import pytest

from harness import BUILD, graven, onnx_model, random, refusal, relative_error

needs_plugin = pytest.mark.skipif(
    not (BUILD / "lib/libgraven_cuda.so").exists(), reason="the plug-in is not built"
)


def shared_library(source, path):
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=source, text=True, check=True)
    return str(path)


@pytest.fixture
def model(tmp_path):
    text = "g (float[n, 32] x) => (float[n, 16] y) { p = MatMul(x, w) y = Relu(p) }"
    onnx.save(onnx_model(text, w=random(32, 16)), tmp_path / "m.onnx")
    graven("compile", tmp_path / "m.onnx", "-o", tmp_path / "m.gvn", "--precision", "fp16")
    return tmp_path / "m.gvn"


def skip_without(device, model):
    probe = [BUILD / "bin/graven", "bench", model, "--device", device, "--seconds", "0"]
    error = subprocess.run(probe, capture_output=True, text=True).stderr
    if "cannot use device" in error or "plug-in" in error:
        pytest.skip(error)


def test_a_profile_on_the_gpu_shows_the_floors(model):
    skip_without("cuda", model)
    command = ["bench", model, "--device", "cuda", "--seconds", "0", "--shape", "x=9x32", "--profile"]
    nodes = json.loads(graven(*command, "--json").stdout)["nodes"]
    assert {node["bound"] for node in nodes} == {"memory"}
    assert all(node["floor_ms"] > 0 for node in nodes)
    assert "over floor" in graven(*command).stdout


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_float16_file_tunes_and_runs(model, tmp_path, device):
    skip_without(device, model)
    result = graven("tune", model, "-o", model, "--device", device, "--shape", "x=9x32")
    assert f"records for {device}" in result.stdout
    assert "tuning [####" in result.stderr
    np.save(tmp_path / "x.npy", random(9, 32))
    graven("run", model, "-i", f"x={tmp_path}/x.npy", "-o", tmp_path, "--device", device)
    y = np.load(tmp_path / "output_0.npy")
    assert y.dtype == np.float32
    assert relative_error(y, np.maximum(random(9, 32) @ random(32, 16), 0)) < 2e-3


def test_a_missing_or_foreign_plugin_is_named(model, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAVEN_CUDA_PLUGIN", str(tmp_path / "absent.so"))
    assert "cannot load the CUDA plug-in" in refusal("bench", model, "--device", "cuda")
    assert all(row["devices"] == ["cpu"] for row in json.loads(graven("ops", "--json").stdout))
    monkeypatch.setenv("GRAVEN_CUDA_PLUGIN", str(BUILD / "lib/libgraven_lite.so"))
    assert "is not the CUDA plug-in" in refusal("bench", model, "--device", "cuda")
    assert "is not of the form cuda:N" in refusal("bench", model, "--device", "cuda:first")


def test_a_plugin_of_another_build_is_named(model, tmp_path, monkeypatch):
    source = 'const char* plugin[3] = {"0.1.0 abc"}; void* graven_cuda_plugin_1(void) { return plugin; }'
    monkeypatch.setenv("GRAVEN_CUDA_PLUGIN", shared_library(source, tmp_path / "other.so"))
    assert "of another build: it has the interface '0.1.0 abc'" in refusal("bench", model, "--device", "cuda")


@needs_plugin
def test_having_no_gpu_is_an_error(model, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    message = refusal("bench", model, "--device", "cuda")
    assert "no NVIDIA driver is installed" in message or "no NVIDIA GPU is visible" in message


@needs_plugin
def test_an_old_cudnn_is_named(model, tmp_path, monkeypatch):
    source = "unsigned long cudnnGetVersion(void) { return 8907; }"
    monkeypatch.setenv("LD_PRELOAD", shared_library(source, tmp_path / "old.so"))
    assert "cuDNN has version 8907" in refusal("bench", model, "--device", "cuda")


@needs_plugin
def test_every_operator_has_a_cuda_kernel():
    assert [
        row["name"] for row in json.loads(graven("ops", "--json").stdout) if "cuda" not in row["devices"]
    ] == []
