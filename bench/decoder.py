"""Times a decoder's step at a cache length that it has never seen, beside the same step repeated."""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from generators import PassingCache
from language_models import export_decoder
from models import FOLDER, Feeds
from onnxruntime.quantization import QuantType, quantize_dynamic
from tables import print_head, print_row

import graven

DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = 16
REPEATS = 3


def onnx_files() -> dict[str, Path]:
    """With the cache as inputs and outputs, and after ONNX Runtime's dynamic quantisation."""
    plain, quantized = FOLDER / "decoder.onnx", FOLDER / "decoder.int8.onnx"
    if not quantized.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        export_decoder(DECODER, plain)
        quantize_dynamic(plain, quantized, weight_type=QuantType.QInt8)
    return {"float32": plain, "int8": quantized}


def measure(path: Path, threads: int, steps: int, folder: Path) -> list[float]:
    """Each length runs once as new, then again, then in ONNX Runtime."""
    graven.compile(path, folder / "decoder.gvn")
    ours, peer = PassingCache(folder / "decoder.gvn", threads), PassingCache(path, threads, spins=False)
    tokens = np.arange(1000, 1000 + PROMPT + steps)[None]
    mask = np.ones_like(tokens)

    def seconds(engine: PassingCache, cache: Feeds, past: int) -> float:
        engine.cache, start = cache, time.perf_counter()
        engine.logits(tokens[:, past : past + 1], mask[:, : past + 1])
        return time.perf_counter() - start

    ours.logits(tokens[:, :PROMPT], mask[:, :PROMPT])
    rounds = []
    for past in range(PROMPT, PROMPT + steps):
        cache = ours.cache
        first, *repeats = (seconds(ours, cache, past) for _ in range(1 + REPEATS))
        rounds.append((first, median(repeats), seconds(peer, cache, past)))
        seconds(ours, cache, past)  # The next new length must not be the one to refill the caches.
    ratio = median(new / repeated for new, repeated, _ in rounds)
    return [*(median(column) * 1e3 for column in zip(*rounds, strict=True)), ratio]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--steps", type=int, default=60)
    options = parser.parse_args()
    title = f"{DECODER}, {options.threads} thread(s), median of {options.steps} steps."
    print_head(title, "Weights", "New length, ms", "Repeated, ms", "ONNX Runtime, ms", "New / repeated")
    with tempfile.TemporaryDirectory() as folder:
        for name, path in onnx_files().items():
            figures = measure(path, options.threads, options.steps, Path(folder))
            print_row(name, *(f"{figure:.2f}" for figure in figures))


if __name__ == "__main__":
    main()
