import queue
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
    monkeypatch.setattr(sys.modules["graven._compiled_onnx"], "compile", count)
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


def both(model):
    content = model.SerializeToString()
    return graven.InferenceSession(content), onnxruntime.InferenceSession(content)


def check_alike(sessions, *feeds):
    for ports in ("get_inputs", "get_outputs"):
        ours, theirs = ([(x.name, x.type, x.shape) for x in getattr(each, ports)()] for each in sessions)
        assert ours == theirs
    for feed in feeds:
        for actual, expected in zip(*(each.run(None, feed) for each in sessions), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-6, strict=True)


def test_an_output_of_a_branch_has_the_names_that_the_branches_declare():
    branch = "g () => (float[rows, 2] out) {{ out = {}(x) }}".format
    text = f"y = If<then_branch = {branch('Neg')}, else_branch = {branch('Abs')}>(c)"
    sessions = both(onnx_model(f"g (float[?, 2] x, bool c) => (float[?, 2] y) {{ {text} }}"))
    check_alike(sessions, {"x": random(3, 2), "c": np.array(True)})
    assert sessions[0].get_outputs()[0].shape == ["rows", 2]


def test_extents_of_one_name_may_differ(compilations):
    text = "g (float[n, n, 2] a, float[n, 2] b) => (float[?, ?, 2] y) { y = Add(a, b) }"
    ours, theirs = both(onnx_model(text))
    for a, b in ((3, 3), 3), ((3, 3), 1), ((4, 4), 1), ((2, 5), 5), ((3, 3), 3):
        feed = {"a": random(*a, 2), "b": random(b, 2)}
        np.testing.assert_array_equal(ours.run(None, feed), theirs.run(None, feed))
    with pytest.raises(graven.Error, match=r"dimension 'n' is 2 .* may differ, .*broadcast"):
        ours.run(None, {"a": random(3, 3, 2), "b": random(2, 2)})
    assert len(compilations) == 3


def test_an_input_needs_no_rank(tmp_path):
    model = onnx_model("g (float[] x, float[2] b) => (float[] y) { y = Add(x, b) }")
    check_alike(both(model), *({"x": x, "b": random(2)} for x in (random(2), random(3, 2), random(4, 1))))
    onnx.save(model, tmp_path / "model.onnx")
    session = graven.InferenceSession(tmp_path / "model.onnx")
    with pytest.raises(graven.Error, match="'x' has no value"):
        session.run(None, {"b": random(2)})
    model.graph.node[0].op_type = "Sub"
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(graven.Error, match="its file has changed"):
        session.run(None, {"x": random(2), "b": random(2)})


def test_a_scalar_may_come_as_one_element():
    sessions = both(onnx_model("g (float[3] x, float k) => (float[3] y) { y = Mul(x, k) }"))
    check_alike(sessions, *({"x": random(3), "k": k} for k in (np.float32([2]), [2.0])))


def test_it_has_what_packages_read_of_onnx_runtimes(tmp_path, recwarn):
    class Subclass(graven.InferenceSession):
        def __init__(self, *given):
            super().__init__(*given)
            self._model = self._source = self._run = "the package's own"

    onnx.save(scorer(), path := tmp_path / "model.onnx")
    theirs = onnxruntime.InferenceSession(path, None, ["CPUExecutionProvider"])
    ours = Subclass(path, None, ["AzureExecutionProvider", "CPUExecutionProvider"])
    for name in ("_model_path", "_model_bytes", "_providers", "_provider_options"):
        assert getattr(ours, name) == getattr(theirs, name)
    for name in ("get_provider_options", "end_profiling", "enable_fallback"):
        assert getattr(ours, name)() == getattr(theirs, name)()
    assert ours.get_session_options().intra_op_num_threads == 0
    ours.get_inputs()[0].shape[0] = 1
    check_alike([ours, theirs], FEED)
    assert not recwarn
    with pytest.raises(AttributeError, match=r"graven\.IOBinding"):
        onnxruntime.IOBinding(ours)


def test_ort_values_and_runs_in_the_background():
    ours, theirs = both(scorer())
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(value) for name, value in FEED.items()}
    (actual,), (expected,) = (each.run_with_ort_values(["y"], values) for each in (ours, theirs))
    for name in ("shape", "data_type", "element_type", "device_name", "is_tensor"):
        assert getattr(actual, name)() == getattr(expected, name)()
    np.testing.assert_allclose(actual.numpy(), expected.numpy(), atol=1e-5)
    reports = queue.Queue()
    ours.run_async(["z"], FEED, lambda *report: reports.put(report), "mine")
    assert reports.get(timeout=60) == ([5], "mine", "")
    ours.run_async(["q"], FEED, lambda *report: reports.put(report), None)
    assert "no output named 'q'" in reports.get(timeout=60)[2]


@pytest.mark.parametrize("library", [graven, onnxruntime])
def test_io_binding(library):
    text = "g (float[n, 3] x, bool[3] m) => (float[3, n] t, float[n, 3] y, bool[3] k, float[n, 3] unbound) {"
    text += " t = Transpose(x) y = Add(x, x) k = Not(m) unbound = Neg(x) }"
    session = library.InferenceSession(onnx_model(text).SerializeToString())
    x, t, mask = random(2, 3), np.empty((3, 2), np.float32), np.array([True, False, True])
    binding = library.IOBinding(session)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("m", mask)
    binding.bind_output("y")
    binding.bind_output("t", "cpu", 0, onnx.TensorProto.FLOAT, t.shape, t.ctypes.data)
    binding.bind_ortvalue_output("k", k := onnxruntime.OrtValue.ortvalue_from_shape_and_type([3], np.bool_))
    session.run_with_iobinding(binding)
    for actual, expected in zip(binding.copy_outputs_to_cpu(), (2 * x, x.T, ~mask), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    np.testing.assert_array_equal(k.numpy(), ~mask)
    binding.bind_ortvalue_input("x", binding.get_outputs()[0])
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(t, 2 * x.T)
    binding.bind_cpu_input("x", random(4, 3))
    binding.bind_output("y")
    with pytest.raises(Exception, match=r"output 't'|shape"):
        session.run_with_iobinding(binding)


def test_a_binding_never_gives_the_address_of_the_host_for_a_gpu():
    session = graven.InferenceSession(scorer())
    binding = session.io_binding()
    for name, value in FEED.items():
        binding.bind_cpu_input(name, value)
    binding.bind_output("z", "cuda")
    session.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu() == [5]
    with pytest.raises(graven.Error, match="on the host"):
        binding.get_outputs()[0].data_ptr()
    binding.bind_input("x", "cuda", 0, np.float32, (2, 3, 4), FEED["x"].ctypes.data)
    with pytest.raises(graven.Error, match="not in the memory"):
        session.run_with_iobinding(binding)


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
