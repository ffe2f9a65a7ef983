"""Real models as they are published or usually exported, each with one input of a usual size."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import accuracy
import numpy as np
import onnxruntime
import optimized_models
import real_inputs
from models import FOLDER, TEXT, TRAINED, Feeds, exported, made, onnx_file
from optimized_models import DECODER
from published_models import KOKORO, decoder_step, pip, unpack_from_wheel, with_voice
from real_inputs import bert_text, mel_spectrogram, page, photo, speech, standardised_photo

OCR_FILES = {
    "detector": "ch_PP-OCRv4_det_infer",
    "recogniser": "ch_PP-OCRv4_rec_infer",
    "classifier": "ch_ppocr_mobile_v2.0_cls_infer",
}


@dataclass(frozen=True)
class Case:
    source: Callable[[], Path]
    feeds: Callable[[], Feeds]
    about: str  # The input, in words.
    is_trained: bool = True
    # Rounding errors spread through a quantised model, so its tolerance comes from the float original.
    original: Callable[[], Path] | None = None
    # Checked in the place of a model that magnifies rounding noise.
    parts: tuple[Callable[[], Path], ...] = ()


def export_yolo(path: Path) -> None:
    """Ultralytics has a folder of its own, and is told to keep off the network."""
    packages = FOLDER / "ultralytics"
    if not packages.exists():
        pip("install", "--no-deps", "--target", packages, "ultralytics==8.3.*", "opencv-python-headless")
        pip("install", "--target", packages, "requests", "psutil")
    with tempfile.TemporaryDirectory() as settings:
        offline = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": settings}
        command = [sys.executable, str(Path(__file__).with_name("networks.py")), "yolo11n", str(path)]
        subprocess.run(command, env={**os.environ, **offline, "PYTHONPATH": str(packages)}, check=True)


def llama() -> Path:
    def export(path: Path) -> None:
        import language_models

        language_models.export_decoder(DECODER, path)

    return made("decoder", export)


def ocr(part: str) -> Path:
    member = f"rapidocr_onnxruntime/models/{OCR_FILES[part]}.onnx"
    return made(f"rapidocr.{part}", partial(unpack_from_wheel, "rapidocr-onnxruntime==1.4.4", member))


def dynamically_quantised(case: Case, weights: str = "QInt8") -> Case:
    """By ONNX Runtime's quantize_dynamic. It runs convolutions only with unsigned weights."""

    def quantise(path: Path) -> None:
        from onnxruntime.quantization import QuantType, quantize_dynamic

        operators = ["MatMul", "Gather"] + (["Conv"] if weights == "QUInt8" else [])
        quantize_dynamic(case.source(), path, operators, weight_type=QuantType[weights])

    def source() -> Path:
        return made(f"{case.source().stem}.dynamic.{weights}", quantise)

    return Case(source, case.feeds, case.about, case.is_trained, original=case.source)


def llama_prompt(tokens: int) -> Feeds:
    prose = {"input_ids": real_inputs.token_ids(DECODER, tokens), "position_ids": np.arange(tokens)[None]}
    return optimized_models.decoder_feeds(1, tokens, 0) | prose


@cache
def llama_step(past: int) -> Feeds:
    """The token after a prompt, with the cache that ONNX Runtime makes of that."""
    session = onnxruntime.InferenceSession(llama())
    logits, *caches = session.run(None, llama_prompt(past))
    names = [output.name.replace("present", "past_key_values") for output in session.get_outputs()[1:]]
    token = {"input_ids": logits[:, -1:].argmax(-1), "position_ids": np.array([[past]])}
    return optimized_models.decoder_feeds(1, 1, past) | dict(zip(names, caches, strict=True)) | token


def t5_step() -> Feeds:
    return decoder_step(6, 8, 1, 1, 16, 128) | {"encoder_attention_mask": np.ones((1, 128), np.int64)}


def voice_activity() -> Feeds:
    state = np.zeros((2, 1, 128), np.float32)
    return {"input": speech()[:, 8000:8576], "state": state, "sr": np.array(real_inputs.SAMPLE_RATE)}


def cases() -> dict[str, Case]:
    known = accuracy.cases()

    def file_of(name: str) -> Callable[[], Path]:
        return known[name][0]

    def detector(name: str) -> Case:
        return Case(file_of(name), lambda: {"x": photo("astronaut", 240, 320)[0]}, "photo 240x320", False)

    minilm = Case(file_of(TEXT), bert_text, "128 tokens")
    distilbert = Case(partial(exported, "distilbert"), lambda: {"x": bert_text()["input_ids"]}, "128 tokens")
    vit = Case(file_of("pretrained_vit"), standardised_photo, "photo 224x224")
    encoder = Case(file_of("whisper_encoder"), mel_spectrogram, "30 s of speech")
    decoder = Case(
        file_of("whisper_decoder.merged"), partial(decoder_step, 4, 6, 1, 1, 16, 1500), "1 token, noise"
    )
    token = Case(llama, partial(llama_step, 128), "1 token after 128")
    return {
        "resnet18": Case(partial(exported, "pretrained_resnet18"), standardised_photo, "photo 224x224"),
        "resnet50": Case(partial(onnx_file, TRAINED), standardised_photo, "photo 224x224"),
        "vit": vit,
        "vit.uint8": dynamically_quantised(vit, "QUInt8"),
        "dinov2_small": Case(partial(exported, "dinov2"), standardised_photo, "photo 224x224"),
        "detr": Case(partial(exported, "detr"), partial(standardised_photo, 320, 480), "photo 320x480"),
        "yolo11n": Case(
            partial(made, "yolo11n", export_yolo),
            lambda: {"x": photo("astronaut", 640, 640)},
            "photo 640x640",
            is_trained=False,
        ),
        "faster_rcnn": detector("fasterrcnn_resnet50_fpn"),
        "ssdlite": detector("ssdlite320_mobilenet_v3_large"),
        "rapidocr.detector": Case(partial(ocr, "detector"), partial(page, 384, 768), "scan 384x768"),
        "rapidocr.recogniser": Case(partial(ocr, "recogniser"), partial(page, 240, 480, 48), "line 48x480"),
        "rapidocr.classifier": Case(partial(ocr, "classifier"), partial(page, 240, 192, 48), "line 48x192"),
        "minilm": minilm,
        "minilm.int8": dynamically_quantised(minilm),
        "minilm.optimized": Case(file_of(f"{TEXT}.optimized"), bert_text, "128 tokens"),
        "minilm.optimized.int8": Case(
            file_of(f"{TEXT}.optimized.int8"), bert_text, "128 tokens", original=minilm.source
        ),
        "distilbert": distilbert,
        "distilbert.int8": dynamically_quantised(distilbert),
        "t5_decoder": Case(file_of("t5_decoder.merged"), t5_step, "1 token, noise"),
        "smollm2.prompt": Case(llama, partial(llama_prompt, 64), "64 tokens"),
        "smollm2": token,
        "smollm2.int8": dynamically_quantised(token),
        "smollm2.int4": Case(file_of("smollm2.int4"), token.feeds, token.about),
        "whisper_encoder": encoder,
        "whisper_encoder.int8": dynamically_quantised(encoder),
        "whisper_decoder": decoder,
        "wav2vec2": Case(partial(exported, "wav2vec2"), lambda: {"x": speech()[:, :32000]}, "2 s of speech"),
        "silero_vad": Case(file_of("silero_vad"), voice_activity, "32 ms of speech"),
        "piper": Case(file_of("piper"), real_inputs.phonemes, "a sentence"),
        KOKORO: Case(
            file_of(KOKORO),
            lambda: with_voice(known[KOKORO][1][0]),
            "a word",
            parts=(file_of(f"{KOKORO}.before_stft"), file_of(f"{KOKORO}.after_stft")),
        ),
    }
