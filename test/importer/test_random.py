"""The random operators, against their distributions. The seed is fixed, so no test fails by chance."""

import math

import numpy as np
import onnx
import pytest
from one_node import Fed, Node, on_every_device

import graven
from graven import backend
from harness import graven as command
from harness import onnx_model, random

COUNT = 100_001
TWO_DRAWS = """g (float[n] x) => (float[n] a, float[n] b) {
    a = RandomNormalLike(x) b = RandomNormalLike(x)
}"""


def check_distribution(values, cdf):
    """By Kolmogorov and Smirnov at the level 0.001, and without a correlation between neighbours."""
    shares = np.vectorize(cdf)(values.astype(np.float64))
    assert np.abs(np.sort(shares) - np.linspace(0, 1, COUNT)).max() < 1.95 / math.sqrt(COUNT)
    for lag in range(1, 5):
        assert abs(np.corrcoef(shares[lag:], shares[:-lag])[0, 1]) < 4 / math.sqrt(COUNT)


@on_every_device
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_normal(device, dtype):
    [y] = Node("RandomNormalLike", Fed(np.zeros(COUNT, dtype)), mean=1.0, scale=3.0).run(device)
    assert y.dtype == dtype
    check_distribution(y, lambda x: math.erfc((1 - x) / 3 / math.sqrt(2)) / 2)


@on_every_device
@pytest.mark.parametrize("dtype", [onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE])
def test_uniform(device, dtype):
    [y] = Node("RandomUniform", shape=[COUNT], low=-2.0, high=6.0, dtype=dtype).run(device)
    check_distribution(y, lambda x: (x + 2) / 8)


@on_every_device
def test_bernoulli(device):
    chances = np.float32([0, 0.1, 0.5, 1])
    [y] = Node("Bernoulli", Fed(np.tile(chances, (COUNT, 1))), dtype=onnx.TensorProto.BOOL).run(device)
    assert (np.abs(y.mean(0) - chances) <= 4 * np.sqrt(chances * (1 - chances) / COUNT)).all()


@on_every_device
def test_multinomial(device):
    logits = np.float32([[-np.inf, 1000, 1001, -np.inf], [0, -1, -np.inf, 2]])
    [y] = Node("Multinomial", Fed(logits), sample_size=COUNT).run(device)
    assert (y.dtype, y.shape) == (np.int32, (2, COUNT))
    for samples, row in zip(y, logits, strict=True):
        chances = np.exp(row - row.max()) / np.exp(row - row.max()).sum()
        shares = np.bincount(samples, minlength=4) / COUNT
        assert (np.abs(shares - chances) <= 4 * np.sqrt(chances * (1 - chances) / COUNT)).all()


@on_every_device
def test_dropout_follows_its_training_mode_at_run_time(device):
    x = random(COUNT)
    node = Node("Dropout", Fed(x), np.float32(0.75), Fed(np.array(True)), outputs=2)
    model = backend.prepare(node.model(), device)
    y, mask = model.run([x, np.array(True)])
    assert mask.mean() == pytest.approx(0.25, abs=0.006)
    assert np.array_equal(y, 4 * x * mask)
    y, mask = model.run([x, np.array(False)])
    assert mask.all() and np.array_equal(y, x) and not model.frozen


@on_every_device
def test_each_iteration_of_a_loop_draws_new_numbers(device):
    text = """g (int64 n) => (float[?, 3] y) {
        y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, float[3] r) {
            d = Identity(c)
            r = RandomUniform<shape = [3]>()
        }>
    }"""
    model = backend.prepare(onnx_model(text), device)
    draws = np.concatenate([model.run([np.int64(20)])[0] for _ in range(3)])
    assert len(np.unique(draws, axis=0)) == 60
    assert np.array_equal(draws, backend.prepare(onnx_model(text), "reference").run([np.int64(60)])[0])


def test_a_seed_gives_the_same_in_python_and_on_the_command_line(tmp_path):
    onnx.save(onnx_model(TWO_DRAWS), tmp_path / "m.onnx")
    graven.compile(tmp_path / "m.onnx", tmp_path / "m.gvn")
    model, x = graven.load(tmp_path / "m.gvn"), random(9)

    def draws():
        return [tuple(value) for _ in range(3) for value in model.run({"x": x}).values()]

    unseeded = draws()
    model.set_seed(2**63 + 5)
    seeded = draws()
    assert len({*unseeded, *seeded}) == 12
    model.set_seed(0)
    assert draws() == unseeded
    with pytest.raises(graven.Error, match="a seed must be"):
        model.set_seed(-1)

    np.save(tmp_path / "x.npy", x)
    command("run", tmp_path / "m.gvn", "-i", f"x={tmp_path}/x.npy", "-o", tmp_path / "y", "--seed", 2**63 + 5)
    assert tuple(np.load(tmp_path / "y/output_0.npy")) == seeded[0]
    command("verify", tmp_path / "m.onnx", "--shape", "x=100")


def test_the_seed_attribute_picks_another_sequence():
    first, second = (Node("RandomUniform", shape=[9], seed=seed).run()[0] for seed in (1.0, 2.0))
    assert not np.isin(first, second).any()
