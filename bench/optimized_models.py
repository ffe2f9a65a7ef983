"""Models as ONNX Runtime's optimisers, quantisers and model builder leave them, with its own operators."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx.version_converter
import onnxruntime
from models import TEXT, Feeds, made, onnx_file, sample_feeds

DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
WHISPER = "openai/whisper-tiny"
HEAD_SIZE = 64

# These round between steps. With int8, the first activation that rounds the other way spreads through the
# later layers, so the limit catches only gross faults.
TOLERANCES = {f"{TEXT}.optimized.fp16": 5e-3, f"{TEXT}.optimized.int8": 0.2}


def optimize_graph(path: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(onnx_file("resnet18"), options, providers=["CPUExecutionProvider"])


def optimize_transformer(path: Path, float16: bool = False) -> None:
    from onnxruntime.transformers import optimizer

    model = optimizer.optimize_model(str(onnx_file(TEXT)), "bert", num_heads=12, hidden_size=384)
    if float16:
        model.convert_float_to_float16()
    model.save_model_to_file(str(path))


def quantize_to_8_bits(path: Path) -> None:
    """ONNX Runtime's AVX2 products saturate unless weights keep to 7 bits."""
    from onnxruntime.quantization import quantize_dynamic

    source = made(f"{TEXT}.optimized", optimize_transformer)
    quantize_dynamic(
        source, path, reduce_range=True, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT}
    )


def quantize_to_4_bits(path: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    # The quantiser raises the opset for the sake of int4, but converts no node.
    quantizer = MatMulNBitsQuantizer(
        onnx.version_converter.convert_version(onnx.load(onnx_file(TEXT)), 21),
        block_size=32,
        op_types_to_quantize=("MatMul", "Gather"),
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def build(source: str, precision: str, part: str, path: Path) -> None:
    """The default accuracy level lets ONNX Runtime round activations, which would hide our errors."""
    with tempfile.TemporaryDirectory() as folder:
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
        job = ["-m", source, "-p", precision, "-e", "cpu", "-o", folder, "-c", f"{folder}/cache"]
        subprocess.run([*builder, *job, "--extra_options", "hf_token=false", "accuracy_level=1"], check=True)
        onnx.save(onnx.load(Path(folder, f"{part}.onnx")), path)


def text_feeds(batch: int, tokens: int) -> Feeds:
    feeds = sample_feeds(TEXT, batch, tokens)
    feeds["attention_mask"][1:, tokens // 2 :] = 0
    return feeds


def decoder_feeds(batch: int, tokens: int, past: int, capacity: int = 0) -> Feeds:
    """The cache has `past` tokens, and may have room for more."""
    random = np.random.default_rng(0)
    shape = (batch, 3, max(past, capacity), HEAD_SIZE)
    feeds: Feeds = {
        "input_ids": random.integers(1000, 20000, (batch, tokens)),
        "attention_mask": np.ones((batch, past + tokens), np.int64),
    }
    for layer in range(30):
        for kind in ("key", "value"):
            feeds[f"past_key_values.{layer}.{kind}"] = random.standard_normal(shape, np.float32) / 4
    return feeds


def whisper_feeds(batch: int, tokens: int, past: int) -> Feeds:
    random = np.random.default_rng(0)
    feeds: Feeds = {"input_ids": random.integers(1000, 20000, (batch, tokens), np.int32)}
    for attention, length in (("self", past), ("cross", 1500)):
        for name in (f"past_{kind}_{attention}_{layer}" for kind in ("key", "value") for layer in range(4)):
            feeds[name] = random.standard_normal((batch, 6, length, HEAD_SIZE), np.float32)
    return feeds


def cases() -> dict[str, tuple[Callable[[], Path], list[Feeds]]]:
    text = [text_feeds(1, 128), text_feeds(3, 17)]
    steps = [(1, 32, 0), (2, 7, 0), (1, 1, 32), (2, 1, 7), (1, 5, 20), (1, 1, 20, 64)]
    random = np.random.default_rng(0)
    audio: list[Feeds] = [
        {"audio_features": random.standard_normal((n, 80, 3000), np.float32)} for n in (1, 2)
    ]
    recipes: dict[str, tuple[Callable[[Path], None], list[Feeds]]] = {
        "resnet18.optimized": (optimize_graph, [sample_feeds("resnet18", batch) for batch in (1, 2)]),
        f"{TEXT}.optimized": (optimize_transformer, text),
        f"{TEXT}.optimized.fp16": (partial(optimize_transformer, float16=True), text),
        f"{TEXT}.optimized.int8": (quantize_to_8_bits, text),
        f"{TEXT}.int4": (quantize_to_4_bits, text),
        "smollm2.int4": (partial(build, DECODER, "int4", "model"), [decoder_feeds(*step) for step in steps]),
        "whisper_encoder.built": (partial(build, WHISPER, "fp32", "encoder"), audio),
        "whisper_decoder.built": (
            partial(build, WHISPER, "fp32", "decoder"),
            [whisper_feeds(1, 4, 0), whisper_feeds(2, 1, 9)],
        ),
    }
    return {name: (partial(made, name, make), feeds) for name, (make, feeds) in recipes.items()}
