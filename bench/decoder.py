"""Times a decoder's step at a cache length that it has never seen, beside the same step repeated."""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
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


def feeds_for(tokens: int, cache: Feeds) -> Feeds:
    past = next(iter(cache.values())).shape[2]
    return {
        "input_ids": np.arange(1000 + past, 1000 + past + tokens)[None],
        "attention_mask": np.ones((1, past + tokens), np.int64),
        "position_ids": np.arange(past, past + tokens)[None],
        **cache,
    }


def cache_in(outputs: Feeds) -> Feeds:
    return {name.replace("present", "past_key_values"): x for name, x in outputs.items() if name != "logits"}


def empty_cache(model: graven.Model) -> Feeds:
    cache = {}
    for name, dtype, shape in model.inputs:
        if name.startswith("past"):
            heads, head_size = (extent for extent in shape if isinstance(extent, int))
            cache[name] = np.zeros((1, heads, 0, head_size), dtype)
    return cache


def measure(path: Path, threads: int, steps: int, folder: Path) -> list[float]:
    """Each length runs once as new, then again, then in ONNX Runtime."""
    graven.compile(path, folder / "decoder.gvn")
    model = graven.load(folder / "decoder.gvn", threads=threads)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    peer = onnxruntime.InferenceSession(path, options)
    cache = cache_in(model.run(feeds_for(PROMPT, empty_cache(model))))
    rounds = []
    for _ in range(steps):
        feeds, seconds = feeds_for(1, cache), []
        for _ in range(1 + REPEATS):
            start = time.perf_counter()
            outputs = model.run(feeds)
            seconds.append(time.perf_counter() - start)
        start = time.perf_counter()
        peer.run(None, feeds)
        rounds.append((seconds[0], median(seconds[1:]), time.perf_counter() - start))
        model.run(feeds)  # The next new length must not be the one to refill the caches.
        cache = cache_in(outputs)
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
