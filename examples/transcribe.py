"""Transcribes English speech from a WAV file with Whisper.

    pip install . onnxruntime-genai onnx onnx-ir torch transformers tokenizers scipy
    python examples/transcribe.py SPEECH.wav

The first start exports the encoder and the decoder, and compiles them into one file.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import scipy.io.wavfile
import scipy.signal
from numpy.typing import NDArray
from tokenizers import Tokenizer
from transformers import WhisperFeatureExtractor

import graven

NAME = "openai/whisper-tiny"
FOLDER = Path("build/whisper")
RATE, SECONDS, POSITIONS = 16_000, 30, 448
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


def load() -> graven.Model:
    if not (FOLDER / "whisper.gvn").exists():
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
        job = ["-m", NAME, "-p", "fp32", "-e", "cpu", "-o", str(FOLDER), "-c", str(FOLDER / "downloads")]
        subprocess.run([*builder, *job, "--extra_options", "hf_token=false"], check=True, stdout=sys.stderr)
        parts = {"encoder": FOLDER / "encoder.onnx", "decoder": FOLDER / "decoder.onnx"}
        graven.compile(parts, FOLDER / "whisper.gvn", stateful=True, last_position=["logits"])
    return graven.load(FOLDER / "whisper.gvn")


def read_sound(path: str) -> NDArray[np.float32]:
    """One channel at Whisper's rate, from -1 to 1."""
    rate, samples = scipy.io.wavfile.read(path)
    if samples.dtype.kind != "f":
        limits = np.iinfo(samples.dtype)
        samples = np.interp(samples, (limits.min, limits.max), (-1, 1))
    mono = samples.reshape(len(samples), -1).mean(1)
    return np.asarray(scipy.signal.resample_poly(mono, RATE, rate), np.float32)


def transcribe(encoder: graven.Context, tokenizer: Tokenizer, sound: NDArray[np.float32]) -> str:
    """The encoder leaves its keys and values in the context, where the decoder finds them."""
    encoder.reset()
    encoder.run(
        {
            "audio_features": WhisperFeatureExtractor()(
                sound, sampling_rate=RATE, return_tensors="np"
            ).input_features
        }
    )
    decoder = encoder.entry_point("decoder")
    tokens, text = [tokenizer.token_to_id(token) for token in PROMPT], []
    while decoder.length < POSITIONS:
        tokens = [int(decoder.run({"input_ids": [tokens]})["logits"].argmax())]
        if tokens[0] == tokenizer.token_to_id("<|endoftext|>"):
            break
        text += tokens
    return str(tokenizer.decode(text))


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sound = read_sound(sys.argv[1])
    context = load().context()
    tokenizer = Tokenizer.from_file(str(FOLDER / "tokenizer.json"))
    for start in range(0, len(sound), SECONDS * RATE):
        print(transcribe(context, tokenizer, sound[start : start + SECONDS * RATE]).strip())


if __name__ == "__main__":
    main()
