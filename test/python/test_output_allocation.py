"""Outputs in arrays of the caller's, and tensors that claim to lie on a GPU."""

import numpy as np
import pytest

import graven
from graven import ops


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    graph, path = graven.Graph(), tmp_path_factory.mktemp("models") / "model.gvn"
    x = graph.input("x", ["n"])
    for name, output in {
        "twice": x * 2,
        "same": x,
        "positive": x[x > 0],
        "again": x * 2,
        "most": ops.relu(x).max(),
    }.items():
        graph.output(name, output)
    graven.compile(graph, path)
    return graven.load(path)


def test_outputs_are_written_into_the_arrays_that_are_allocated(model):
    made = []
    for x in (np.float32([1, -2, 3]), np.float32([-1, -2])):
        outputs = model.run({"x": x}, allocate=lambda *kind: made.append(np.empty(*kind)) or made[-1])
        assert {id(each) for each in outputs.values()} == {id(each) for each in made[-5:]}
        model.run({"x": x + 7})  # It must not write there again.
        for output, expected in zip(
            outputs.values(), (x * 2, x, x[x > 0], x * 2, max(x.max(), 0)), strict=True
        ):
            np.testing.assert_array_equal(output, expected)
    assert len(made) == 10


@pytest.mark.parametrize(
    ("allocate", "error", "cause"),
    [
        (lambda shape, dtype: np.empty(shape, np.int32), graven.Error, "output 'twice'.*but must be"),
        (lambda shape, dtype: np.empty(1, dtype), graven.Error, "but must be"),
        (lambda shape, dtype: np.empty(6, dtype)[::2], graven.Error, "dense and writable"),
        (lambda shape, dtype: np.frombuffer(bytes(12), dtype), graven.Error, "dense and writable"),
        (lambda shape, dtype: None, graven.Error, "dense and writable"),
        (lambda shape, dtype: 1 / 0, ZeroDivisionError, "zero"),
    ],
)
def test_a_wrong_array_fails_only_its_run(model, allocate, error, cause):
    with pytest.raises(error, match=cause):
        model.run({"x": [1, 2, 3]}, allocate=allocate)
    assert model.run({"x": [1, 2, 3]})["most"] == 3


def test_a_gpu_tensor_learns_the_stream_which_a_cpu_refuses(model):
    streams = []

    class OnGpu:
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, stream):
            streams.append(stream)
            return np.zeros(3, np.float32).__dlpack__()

    for options in ({}, {"stream": 77}):
        with pytest.raises(graven.Error, match="no streams"):
            model.run({"x": OnGpu()}, **options)
    assert streams == [1, 77]
