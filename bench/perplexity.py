"""A decoder's perplexity with compressed weights, beside ONNX Runtime's round-to-nearest."""

import argparse
import gzip
import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from decoder import DECODER
from generators import PassingCache
from language_models import export_decoder
from models import made
from numpy.typing import NDArray
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from tables import print_head, print_row
from transformers import AutoTokenizer

import graven

# From Debian's package miscfiles.
TEXT = Path("/usr/share/state/us-constitution.gz")
WINDOW = 512


def windows_of(path: Path, count: int) -> NDArray[np.int64]:
    raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    ids = AutoTokenizer.from_pretrained(DECODER)(" ".join(raw.decode().split()), verbose=False).input_ids
    return np.array(ids[: min(count, len(ids) // WINDOW) * WINDOW]).reshape(-1, WINDOW)


def perplexity(path: Path, windows: NDArray[np.int64]) -> float:
    engine, losses = PassingCache(path, threads=0), []
    for ids in windows:
        logits = engine.logits(ids[None], np.ones_like(ids[None]))[0, :-1]
        logits = logits - logits.max(axis=1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(WINDOW - 1), ids[1:]])
    return float(np.exp(np.mean(losses)))


def round_to_nearest(source: Path, target: Path, **options: Any) -> None:  # noqa: ANN401
    quantizer = MatMulNBitsQuantizer(onnx.load(source), **options)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, default=TEXT, help="UTF-8, perhaps in gzip")
    parser.add_argument("--windows", type=int, default=8, help=f"the most, of {WINDOW} tokens each")
    parser.add_argument("--block-size", type=int, default=32)
    options = parser.parse_args()
    logging.disable(logging.INFO)  # The quantiser tells of each node.
    source = made("decoder", lambda path: export_decoder(DECODER, path))
    windows = windows_of(options.text, options.windows)
    blocks = {"block_size": options.block_size}
    ours: dict[str, dict[str, Any]] = {
        "float32": {},
        "`--weights fp16`": {"weights": "fp16"},
        "`--weights int8`": {"weights": "int8", **blocks},
        "`--weights int4`": {"weights": "int4", **blocks},
        "`--weights int4 --activations int8`": {"weights": "int4", "activations": "int8", **blocks},
    }
    theirs: dict[str, dict[str, Any]] = {
        "ONNX Runtime, 4 bits with zero points": {"is_symmetric": False},
        "ONNX Runtime, 4 bits, symmetric": {"is_symmetric": True},
    }
    title = f"{DECODER} on {windows.size} tokens of {options.text.name}, blocks of {options.block_size}."
    print_head(title, "Weights", "File, MB", "Perplexity")
    with tempfile.TemporaryDirectory() as folder:
        compiled, quantized = Path(folder, "decoder.gvn"), Path(folder, "decoder.onnx")

        def report(name: str, path: Path) -> None:
            figure = perplexity(path, windows)
            print_row(name, f"{path.stat().st_size / 1e6:.0f}", f"{figure:.2f}")

        for name, settings in ours.items():
            graven.compile(source, compiled, **settings)
            report(name, compiled)
        for name, settings in theirs.items():
            round_to_nearest(source, quantized, **blocks, **settings)
            report(name, quantized)


if __name__ == "__main__":
    main()
