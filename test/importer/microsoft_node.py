"""One node of ONNX Runtime's own domain, with ONNX Runtime as the oracle."""

import numpy as np
import onnxruntime
import pytest
from one_node import Fed, Node

import graven
from graven import backend


def node(op, *operands, **attributes):
    return Node(op, *operands, **{"domain": "com.microsoft", **attributes})


def oracle(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def results(one, symbolic=(False, True)):
    """With fixed and with symbolic shapes, with and without passes."""
    for is_symbolic in symbolic:
        for options in ({}, {"passes": False}):
            prepared = backend.prepare(one.model(is_symbolic), threads=2, **options)
            yield prepared.run(one.feeds)
            assert not prepared.frozen


def assert_close(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    tolerance = {"rtol": 4e-3, "atol": 4e-3} if actual.dtype == np.float16 else {"rtol": 1e-4, "atol": 2e-5}
    np.testing.assert_allclose(actual, expected, **tolerance)


def check_node(one, expected=None):
    expected = expected or oracle(one.model(), one.feeds)
    assert np.isfinite(expected[0]).all()
    for outputs in results(one):
        for actual, wanted in zip(outputs, expected, strict=True):
            assert_close(actual, wanted)


def check(op, *operands, **attributes):
    check_node(node(op, *operands, **attributes))


def check_refused(reason, op, *operands, **attributes):
    with pytest.raises(graven.Error, match=reason):
        node(op, *operands, **attributes).run()


class Random:
    def __init__(self, dtype=np.float32):
        self.generator, self.dtype = np.random.default_rng(0), dtype

    def __call__(self, *shape, scale=1):
        return (self.generator.standard_normal(shape) * scale).astype(self.dtype)

    def fed(self, *shape):
        """All axes but the last may be symbolic."""
        return Fed(self(*shape), len(shape) - 1)

    def integers(self, dtype, low, high, *shape):
        return self.generator.integers(low, high, shape).astype(dtype)
