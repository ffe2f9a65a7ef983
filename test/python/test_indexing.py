import numpy as np
import pytest

import graven
from harness import random

X = random(4, 5, 3, 6)
KEYS = [
    np.s_[1],
    np.s_[-1, 2],
    np.s_[..., -2],
    np.s_[1:3, ::2],
    np.s_[::-1, 3:0:-2, :, -100:100],
    np.s_[3:1, 7:, -9::-1],
    np.s_[None, :, None, ..., 1:, None],
    np.s_[1, 2, 0, 3],
    np.s_[()],
    np.s_[[2, 0, -1]],
    np.s_[:, [[0, 1], [4, 4]]],
    np.s_[:, [0, 2], [1, 0]],
    np.s_[:, [0, 2], :, [[1], [5], [0]]],
    np.s_[0, :, [1, 2]],
    np.s_[:, 0, [1, 2]],
    np.s_[:, [1, 2], None, 0],
    np.s_[:, :, [1, 2], ..., [0, 3]],
    np.s_[1:, None, np.array([1, 2], np.uint8), np.int64(1)],
    np.s_[[]],
    np.s_[[True, False, True, True]],
    np.s_[:, X[0, :, :, 0] > 0, 1:3],
    np.s_[X > 0],
]


def run(graph, folder, **inputs):
    graven.compile(graph, folder / "m.gvn")
    return graven.load(folder / "m.gvn").run(inputs)


@pytest.mark.parametrize("shape", [X.shape, "abcd"], ids=["fixed", "variable"])
def test_indexing_is_numpys(tmp_path, shape):
    graph = graven.Graph()
    x = graph.input("x", shape)
    for number, key in enumerate(KEYS):
        graph.output(str(number), x[key])
    for key, result in zip(KEYS, run(graph, tmp_path, x=X).values(), strict=True):
        np.testing.assert_array_equal(result, X[key], err_msg=str(key), strict=True)


def test_every_slice_of_every_length(tmp_path):
    bounds = [None, -4, -1, 0, 2, 5]
    keys = [slice(a, b, step) for a in bounds for b in bounds for step in (1, 2, -1, -3)]
    graph = graven.Graph()
    x = graph.input("x", ["n"])
    for number, key in enumerate(keys):
        graph.output(str(number), x[key])
    graven.compile(graph, tmp_path / "m.gvn")
    model = graven.load(tmp_path / "m.gvn")
    for length in range(8):
        values = np.arange(length, dtype=np.float32)
        assert [list(y) for y in model.run({"x": values}).values()] == [list(values[key]) for key in keys]


def test_indices_may_be_dims_and_variables(tmp_path):
    graph = graven.Graph()
    x, rows = graph.input("x", ["n", "m"]), graph.input("rows", ["k"], "int32")
    n, k = x.shape[0], rows.shape[0]
    for name, y in dict(
        half=x[: n // 2], tail=x[-k:], last=x[n - 1], rows=x[rows], positive=x[x > 0]
    ).items():
        graph.output(name, y)
    values, picked = X[0, :, 0], np.array([3, -1], np.int32)
    expected = dict(
        half=values[:2], tail=values[-2:], last=values[4], rows=values[picked], positive=values[values > 0]
    )
    np.testing.assert_equal(run(graph, tmp_path, x=values, rows=picked), expected)


def test_rows_unpack():
    graph = graven.Graph()
    a, b = graph.input("x", [2, "n"])
    assert a.shape == b.shape and a != b
    with pytest.raises(graven.Error, match="no fixed number of rows"):
        list(a)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (2, "the index 2 is out of range for axis 0"),
        (np.s_[0, 0, 0], "too many indices"),
        (np.s_[..., ...], "two ellipses"),
        (np.s_[::0], "step of a slice is 0"),
        (np.s_[0.5:], "must be an integer"),
        (1.0, "is not an index"),
        ("a", "is not an index"),
        (True, "is not an index"),
        ([True] * 3, "does not fit"),
    ],
)
def test_a_bad_index_is_refused(key, message):
    with pytest.raises(graven.Error, match=message):
        graven.Graph().input("x", [2, 3])[key]
