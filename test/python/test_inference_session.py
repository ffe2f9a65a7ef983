import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import graven
from harness import onnx_model, random

TEXT = """scorer (float[batch, ?, 4] x, int64 k, float[4, 300] w) => (float[?, length, n] y, double z) {
    y = MatMul(x, w)
    z = Cast<to = 11>(k)
}"""
FEED = {"x": random(2, 3, 4), "k": np.array(5)}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAVEN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/models"


@pytest.fixture
def compilations(monkeypatch):
    calls = []
    count = lambda *given: calls.append(graven.compile(*given))  # noqa: E731
    monkeypatch.setattr(sys.modules["graven._session"], "compile", count)
    return calls


def scorer(factor=1):
    model = onnx_model(TEXT, w=random(4, 300) * factor)
    model.producer_name, model.producer_version, model.doc_string = "tests", "1.0", "Scores"
    onnx.helper.set_model_props(model, {"labels": "cat\nchien é"})
    return model


def check(session, factor=1):
    np.testing.assert_allclose(session.run(["y"], FEED)[0], FEED["x"] @ random(4, 300) * factor, atol=1e-5)


def test_it_answers_as_onnx_runtime_does(tmp_path, compilations):
    onnx.save(scorer(), tmp_path / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    theirs = onnxruntime.InferenceSession(tmp_path / "model.onnx", options, ["CPUExecutionProvider"])
    for source in (tmp_path / "model.onnx", scorer().SerializeToString(), scorer()):
        ours = graven.InferenceSession(source, options, [("CPUExecutionProvider", {})])
        for ports in ("get_inputs", "get_outputs"):
            described = [
                [(x.name, x.type, x.shape) for x in getattr(each, ports)()] for each in (ours, theirs)
            ]
            assert described[0] == described[1]
        for field, value in vars(ours.get_modelmeta()).items():
            assert value == getattr(theirs.get_modelmeta(), field)
        assert ours.get_providers() == theirs.get_providers()
        for names in (None, ["z", "y"]):
            for actual, expected in zip(ours.run(names, FEED), theirs.run(names, FEED), strict=True):
                np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)
    assert len(compilations) == 1
    with pytest.raises(graven.Error, match="no output named 'q'"):
        ours.run(["q"], FEED)


@pytest.mark.parametrize("linked", [False, True])
def test_the_cache_goes_by_the_content_of_external_data_too(tmp_path, compilations, linked):
    """With links, the folders are laid out as in a download cache."""
    for name, factor in (("a", 1), ("b", 2), ("c", 2)):
        folder = tmp_path / "snapshots" / name
        folder.mkdir(parents=True)
        onnx.save(scorer(factor), folder / "model.onnx", save_as_external_data=True, location="weights")
        for file in list(folder.iterdir()) if linked else ():
            (tmp_path / "blobs").mkdir(exist_ok=True)
            file.rename(tmp_path / "blobs" / (name + file.name))
            file.symlink_to(f"../../blobs/{name}{file.name}")
        check(graven.InferenceSession(folder / "model.onnx"), factor)
    assert len(compilations) == 2
    with pytest.raises(graven.Error, match="external data"):
        graven.InferenceSession((folder / "model.onnx").read_bytes())


def test_a_contended_damaged_or_unusable_cache_costs_only_time(cache, monkeypatch):
    with ThreadPoolExecutor(4) as pool:
        list(map(check, pool.map(graven.InferenceSession, [scorer()] * 4)))
    (entry,) = cache.iterdir()
    whole = entry.read_bytes()
    for damaged in (b"", whole[:-1], whole[:-2000] + bytes(2000)):
        entry.write_bytes(damaged)
        check(graven.InferenceSession(scorer()))
        assert entry.read_bytes() == whole
    for setting in (str(entry), ""):
        monkeypatch.setenv("GRAVEN_CACHE", setting)
        check(graven.InferenceSession(scorer(2)), 2)
    assert list(cache.iterdir()) == [entry]


def test_the_cache_is_bounded(cache, monkeypatch):
    graven.InferenceSession(scorer())
    (first,) = cache.iterdir()
    monkeypatch.setattr(sys.modules["graven._model_cache"], "_MOST_BYTES", first.stat().st_size * 3 // 2)
    graven.InferenceSession(scorer(2))
    assert not first.exists()
    assert len(list(cache.iterdir())) == 1


def test_a_gpu_never_becomes_a_quiet_cpu():
    with pytest.raises(graven.Error, match=r"CUDA|NVIDIA|GPU"):
        graven.InferenceSession(
            scorer(), providers=[("CUDAExecutionProvider", {"device_id": 99}), "CPUExecutionProvider"]
        )
    with pytest.warns(UserWarning, match="no CoreMLExecutionProvider"):
        check(
            graven.InferenceSession(scorer(), providers=["CoreMLExecutionProvider", "CPUExecutionProvider"])
        )


def test_compile_takes_a_model_in_memory(tmp_path):
    for source in (scorer(), scorer().SerializeToString()):
        graven.compile(source, tmp_path / "model.gvn", shapes={"batch": 2})
        model = graven.load(tmp_path / "model.gvn")
        assert (model.inputs[0].shape[0], model.run(FEED)["z"], model.metadata["description"]) == (
            2,
            5,
            "Scores",
        )
    with pytest.raises(graven.Error, match="the model in memory is not an ONNX model"):
        graven.compile(b"nonsense", tmp_path / "model.gvn")
