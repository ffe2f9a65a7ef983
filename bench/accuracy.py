"""Compares Graven with ONNX Runtime on whole models. Each is compiled once and run on several shapes."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import optimized_models
import published_models
from models import TEXT, VISION, Feeds, exported, onnx_file, sample_feeds

import graven

TOLERANCE = 1e-4
# Kokoro reads the phases of bins that hold only rounding noise, so its spectrum is compared. Its parts before
# and after the STFT are held to the usual tolerance.
TOLERANCES = {published_models.KOKORO: 0.1, **optimized_models.TOLERANCES}
SHAPES: dict[str, list[tuple[int, ...]]] = {
    "unet": [(1, 3, 64, 64), (2, 3, 45, 83), (1, 3, 130, 7)],
    "lstm": [(1, 1, 40), (1, 50, 40), (3, 17, 40)],
    "detector": [(1, 3, 96, 128), (1, 3, 200, 75), (1, 3, 8, 8)],
    "pretrained_vit": [(1, 3, 224, 224), (2, 3, 224, 224)],
    "whisper_encoder": [(1, 80, 3000)],
}


def padded_text(batch: int, tokens: int) -> Feeds:
    feeds = sample_feeds(TEXT, batch, tokens)
    for row in range(batch):
        feeds["attention_mask"][row, tokens // (row + 1) :] = 0
    return feeds


def cases() -> dict[str, tuple[Callable[[], Path], list[Feeds]]]:
    random = np.random.default_rng(0)
    images = [sample_feeds(VISION[0], batch) for batch in (1, 2)]
    return {
        **{name: (partial(onnx_file, name), images) for name in VISION},
        **{f"{name}.dynamo": (partial(onnx_file, name, dynamo=True), images) for name in VISION},
        TEXT: (
            partial(onnx_file, TEXT),
            [padded_text(*size) for size in [(1, 1), (1, 128), (3, 17), (8, 64), (2, 512)]],
        ),
        **{
            name: (
                partial(exported, name),
                [{"x": random.standard_normal(each, np.float32)} for each in shapes],
            )
            for name, shapes in SHAPES.items()
        },
        **published_models.cases(),
        **optimized_models.cases(),
    }


def band_energies(waveform: np.ndarray) -> np.ndarray:
    """In 32 bands, over the whole utterance."""
    frames = waveform[..., : waveform.shape[-1] // 2400 * 2400].reshape(-1, 2400)
    spectra = np.abs(np.fft.rfft(frames * np.hanning(2400))[:, :1184]) ** 2
    return np.asarray(np.sqrt(spectra.reshape(len(frames), 32, -1).sum((0, 2))))


def relative_error(ours: np.ndarray, theirs: np.ndarray, by_spectrum: bool = False) -> float:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return np.inf
    if np.array_equal(ours, theirs):
        return 0.0
    actual, wanted = map(band_energies, (ours, theirs)) if by_spectrum else (ours, theirs)
    return float(np.linalg.norm(actual - wanted) / np.linalg.norm(wanted))


def worst_error(source: Path, samples: list[Feeds], device: str, by_spectrum: bool = False) -> float:
    with tempfile.TemporaryDirectory() as folder:
        graven.compile(source, Path(folder, "model.gvn"))
        model = graven.load(Path(folder, "model.gvn"), device=device)
    session = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])
    errors = [0.0]
    for feeds in samples:
        for ours, theirs in zip(model.run(feeds).values(), session.run(None, feeds), strict=True):
            if theirs.dtype.kind == "f" and theirs.size > 0 and not theirs.any():
                raise SystemExit(f"{source} gives only zeros, which would hide a fault")
            errors.append(relative_error(ours, theirs, by_spectrum))
    return float(np.max(errors))


def main() -> int:
    known = cases()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=known, default=known)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    print(
        f"| Model | Shapes | Largest relative L2 from ONNX Runtime {onnxruntime.__version__} |\n|---|---|---|"
    )
    failed = []
    for name in options.models:
        source, samples = known[name]
        if name.startswith(published_models.KOKORO):
            samples = [published_models.with_voice(feeds) for feeds in samples]
        try:
            error = worst_error(source(), samples, options.device, name == published_models.KOKORO)
        except graven.Error as refusal:
            print(refusal, file=sys.stderr)
            error = np.nan
        print(f"| {name} | {len(samples)} | {error:.1e} |", flush=True)
        if not error <= TOLERANCES.get(name, TOLERANCE):
            failed.append(name)
    if failed:
        print(f"Not within the tolerance: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
