"""ONNX's own tests of single operators, which the installed package generates."""

import re
import warnings
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from one_node import GPU
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import graven
from graven import backend

REFUSED = Path(__file__).with_name("refused_node_tests.txt")

# These want the logarithm of a probability that rounds to 1, which is under 1e-7, with no absolute tolerance.
# Graven gives 0. The largest value that is wanted is a sum of six, 1.8e-7.
TINY_LOGARITHMS = ("test_logsoftmax_small_log_probability_", "test_sce_small_loss_")
TINY_TOLERANCE = 2e-7
# Its expected averages count elements beyond the padding. ONNX Runtime does not, so it is the oracle.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
# They expect the very numbers that NumPy's generator draws. test_random.py checks the distributions.
RANDOM = re.compile(r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?")
# NumPy has rounded each step of these to float16, and they allow one unit more. A GPU's tensor cores round
# the softmax too, so it is held to the CPU's result, which passes.
ROUNDED_ATTENTION = re.compile(r"test_attention_.*fp16(_expanded)?")
# These spell a LogSoftmax out in float16, where its sum rounds to 1, but expect the result without that
# rounding. A GPU rounds as the graph says, so it is held to the reference device.
ROUNDED_SUM = re.compile(r"test_logsoftmax_small_log_probability_float16_.*_expanded.*")
BFLOAT16_TOLERANCE = 2**-6  # As in ONNX's own runner.
PARTS = 8  # They can run side by side: a GPU compiles a kernel for most tests.


@cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The generators overflow and divide by zero on purpose.
        return collect_testcases()


def arrays(values):
    return [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def by_onnx_runtime(model, inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {port.name: x for port, x in zip(model.graph.input, inputs, strict=True)})


def matches(actual, expected, rtol, atol):
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    if expected.dtype.name == "bfloat16":
        return matches(actual.astype("f"), expected.astype("f"), max(rtol, BFLOAT16_TOLERANCE), atol)
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    return np.allclose(actual, expected, rtol=rtol, atol=atol, equal_nan=True)


def is_another_draw(actual, expected):
    """Where neither has a zero, they agree."""
    both = (actual != 0) & (expected != 0) if actual.shape == expected.shape else False
    return matches(actual * both, expected * both, 1e-6, 0)


def outcome(case, device):
    [(inputs, expected)] = case.data_sets

    def run_on(name):
        return backend.prepare(case.model, name, threads=1).run(arrays(inputs))

    try:
        actual = run_on(device)
    except graven.Error:
        return "refused"

    def gives(outputs, atol):
        return all(matches(*pair, case.rtol, atol) for pair in zip(actual, arrays(outputs), strict=True))

    if gives(expected, case.atol):
        return "passed"
    if case.name.startswith(TINY_LOGARITHMS) and gives(expected, TINY_TOLERANCE):
        return "exempt"
    if case.name == DISPUTED and gives(by_onnx_runtime(case.model, inputs), case.atol):
        return "exempt"
    if ROUNDED_ATTENTION.fullmatch(case.name) and device != "cpu" and gives(run_on("cpu"), case.atol):
        return "exempt"
    if ROUNDED_SUM.fullmatch(case.name) and device != "cpu" and gives(run_on("reference"), case.atol):
        return "exempt"
    if RANDOM.fullmatch(case.name) and all(map(is_another_draw, actual, expected)):
        return "exempt"
    return "wrong"


def listed_as_refused():
    return {line for line in REFUSED.read_text().splitlines() if line and not line.startswith("#")}


def test_the_list_names_only_node_tests():
    assert listed_as_refused() <= {case.name for case in cases()}


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("device", ["cpu", GPU])
def test_every_node_test_passes_or_is_listed_as_refused(device, part):
    outcomes = {case.name: outcome(case, device) for case in cases()[part::PARTS]}
    print(dict(Counter(outcomes.values())))

    def names(wanted):
        return {name for name, result in outcomes.items() if result == wanted}

    listed = listed_as_refused() & outcomes.keys()
    assert names("wrong") == set()
    assert names("refused") - listed == set()
    assert listed - names("refused") == set(), f"remove these from {REFUSED.name}"
