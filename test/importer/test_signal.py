"""Fourier transforms against NumPy's, and windows and the mel scale against ONNX's reference."""

import numpy as np
import pytest
from one_node import GPU, Fed, Node, on_every_device

import graven
from graven import backend
from harness import onnx_model, random, relative_error


def as_complex(x):
    return x.astype(np.float64) @ np.array([1, 1j])[: x.shape[-1]]


def as_parts(z):
    return np.stack([z.real, z.imag], -1) if np.iscomplexobj(z) else z[..., None]


@on_every_device
@pytest.mark.parametrize("length", [1, 2, 6, 13, 20, 34, 35])
@pytest.mark.parametrize(
    ("oracle", "parts", "inverse", "onesided"),
    [
        (np.fft.fft, 1, 0, 0),
        (np.fft.fft, 2, 0, 0),
        (np.fft.ifft, 1, 1, 0),
        (np.fft.ifft, 2, 1, 0),
        (lambda x, *rest: np.fft.rfft(x.real, *rest), 1, 0, 1),
        (np.fft.irfft, 2, 1, 1),
    ],
)
def test_dft_pads_or_cuts_any_axis(device, length, oracle, parts, inverse, onesided):
    x = random(3, 12, 7, parts)
    [y] = Node("DFT", Fed(x), length, -3, inverse=inverse, onesided=onesided).run(device)
    assert relative_error(y, as_parts(oracle(as_complex(x), length, 1))) < 1e-6


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-14)])
@pytest.mark.parametrize("length", [2**18, 44100, 100003, 2 * 50021])
def test_a_long_dft_of_variable_length(device, dtype, tolerance, length):
    x = random(2, length, 1).astype(dtype)
    [y] = backend.prepare(Node("DFT", Fed(x)).model(symbolic=True), device).run([x])
    assert relative_error(y, as_parts(np.fft.fft(as_complex(x)))) < tolerance


@on_every_device
@pytest.mark.parametrize(("length", "step", "parts"), [(400, 160, 1), (20, 5, 1), (33, 40, 1), (16, 3, 2)])
def test_stft_of_variable_signals(device, length, step, parts):
    window = np.hanning(length).astype(np.float32)
    node = Node("STFT", Fed(random(1, length, parts), 2), step, window, length, onesided=int(parts == 1))
    model = backend.prepare(node.model(symbolic=True), device)
    for shape in [(1, length), (3, 11 * length + 1)]:
        x = random(*shape, parts)
        frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), length, 1)[:, ::step]
        expected = np.fft.fft(frames * window)[..., : length // 2 + 1 if parts == 1 else length]
        [y] = model.run([x])
        assert relative_error(y, as_parts(expected)) < 1e-6
    with pytest.raises(graven.Error, match="shorter than a frame"):
        model.run([random(1, length - 1, parts)])


def test_stft_takes_a_real_signal_without_its_last_axis():
    x = random(2, 40)
    Node("STFT", Fed(x), 8, None, 8).check(as_parts(np.fft.rfft(x.reshape(2, 5, 8))))


def test_the_first_and_last_bins_of_a_real_signal_are_real():
    [y] = Node("STFT", Fed(random(1, 500, 1)), 5, None, 20).run()
    assert not y[:, :, [0, -1], 1].any()


@pytest.mark.parametrize(("length", "expected"), [(20, np.pi), (16, -np.pi)])
def test_the_phase_of_a_negative_first_bin_is_that_of_onnx_runtime(length, expected):
    """The nodes after the STFT are PyTorch's export of `angle`."""
    text = """g (float[1, 200, 1] x) => (float[1, frames, bins] phase) {
        z = STFT(x, step, , length)
        re = Gather<axis = 3>(z, first) im = Gather<axis = 3>(z, second)
        slope = Div(im, re) angle = Atan(slope) above = Add(angle, pi) below = Sub(angle, pi)
        is_above = Greater(im, zero) left = Where(is_above, above, below)
        is_left = Less(re, zero) phase = Where(is_left, left, angle)
    }"""
    integers = {"step": 5, "length": length, "first": 0, "second": 1}
    constants = {name: np.array(value) for name, value in integers.items()}
    model = onnx_model(text, pi=np.array(np.pi, "float32"), zero=np.array(0, "float32"), **constants)
    x = random(1, 200, 1) - 3
    [phase] = backend.prepare(model).run([x])
    np.testing.assert_allclose(phase[..., 0], expected, rtol=1e-6)
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), length, 1)[:, ::5]
    np.testing.assert_allclose(
        phase[..., 1:-1], np.angle(np.fft.fft(frames))[..., 1 : length // 2], atol=1e-5
    )


def test_a_window_follows_an_extent():
    text = """g (float[n] x) => (float[n] y) {
        shape = Shape(x) size = Squeeze(shape) y = BlackmanWindow<periodic = 0>(size)
    }"""
    model = backend.prepare(onnx_model(text))
    for size in (7, 100):
        np.testing.assert_allclose(model.run([random(size)])[0], np.blackman(size), atol=1e-7)


@pytest.mark.parametrize("arguments", [(80, 400, 16000, 0, 8000), (23, 1024, 44100, 133, 6855)])
def test_mel_weight_matrix(arguments):
    Node("MelWeightMatrix", *map(np.int64, arguments[:3]), *map(np.float32, arguments[3:])).check()


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("DFT", Fed(random(2, 8, 3))), "must be 1 for real numbers or 2"),
        (Node("DFT", Fed(random(2, 8, 2)), None, -1), "cannot transform the last axis"),
        (Node("DFT", Fed(random(2, 8, 2)), 0), "the length is 0"),
        (Node("STFT", Fed(random(1, 8, 1)), 0, None, 4), "the step is 0"),
        (Node("STFT", Fed(random(1, 8, 1)), 1, random(3), 4), "the window"),
    ],
)
def test_refusals(node, message):
    with pytest.raises(graven.Error, match=message):
        node.run()
