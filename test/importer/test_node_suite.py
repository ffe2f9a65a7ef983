"""ONNX's own tests of single operators, read from the installed package."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import graven
from graven import backend

SUITE = Path(onnx.__file__).parent / "backend/test/data/node"
LEAST_PASSED = 1275
# In the stored results of these, the elements at these positions have wrapped around from below -128. The
# specification says to saturate, as ONNX Runtime does too.
WRAPPED = {
    f"test_qlinearmatmul_{rank}_int8_{scales}": positions
    for rank, positions in {"2D": [5], "3D": [1, 2, 7, 8]}.items()
    for scales in ("float16", "float32")
}


def tensors(folder, kind, ports):
    """What is no tensor becomes None; a model that has such a value must be refused."""
    return [
        numpy_helper.to_array(onnx.load_tensor(folder / f"{kind}_{index}.pb"))
        if port.type.HasField("tensor_type")
        else None
        for index, port in enumerate(ports)
    ]


def matches(actual, expected):
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    # The tolerances of ONNX's runner.
    return np.allclose(actual, expected, rtol=1e-3, atol=1e-7, equal_nan=True)


def outcome(case):
    model = onnx.load(case / "model.onnx")
    prepared = backend.prepare(model, threads=1)
    for data in sorted(case.glob("test_data_set_*")):
        try:
            actual = prepared.run(tensors(data, "input", model.graph.input))
        except graven.Error:
            return "refused"
        expected = tensors(data, "output", model.graph.output)
        if case.name in WRAPPED:
            expected[0] = expected[0].copy()
            expected[0].put(WRAPPED[case.name], -128)
        if not all(matches(*pair) for pair in zip(actual, expected, strict=True)):
            return "wrong"
    return "passed"


def test_every_node_test_passes_or_is_refused():
    outcomes = {case.name: outcome(case) for case in sorted(SUITE.iterdir())}
    counts = Counter(outcomes.values())
    print(dict(counts))
    assert [name for name, result in outcomes.items() if result == "wrong"] == []
    assert counts["passed"] >= LEAST_PASSED
