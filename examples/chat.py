"""Chats with a small language model in 8 bits, and prints each answer as it comes.

    pip install . onnxruntime-genai onnx onnx-ir torch transformers tokenizers
    python examples/chat.py [QUESTION...]

Without a question it reads one from each line. The first start exports and compiles the model.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import graven

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
FOLDER = Path("build/chat")
LONGEST_ANSWER = 300


def load() -> graven.Model:
    if not (FOLDER / "model.gvn").exists():
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
        job = ["-m", NAME, "-p", "fp32", "-e", "cpu", "-o", str(FOLDER), "-c", str(FOLDER / "downloads")]
        subprocess.run([*builder, *job, "--extra_options", "hf_token=false"], check=True, stdout=sys.stderr)
        graven.compile(
            FOLDER / "model.onnx",
            FOLDER / "model.gvn",
            weights="int8",  # With "int4", so small a model often answers nonsense.
            activations="int8",
            stateful=True,
            last_position=["logits"],
        )
    return graven.load(FOLDER / "model.gvn")


def answer(context: graven.Context, tokenizer: Tokenizer, question: str) -> Iterator[str]:
    """The context's cache holds the conversation so far, so only the new tokens go in."""
    before = "" if context.length > 0 else "<|im_start|>system\nYou are a helpful assistant."
    turn = f"{before}<|im_end|>\n<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
    tokens = tokenizer.encode(turn).ids
    stream = DecodeStream(skip_special_tokens=True)
    for _ in range(LONGEST_ANSWER):
        mask = np.ones((1, context.length + len(tokens)), np.int64)
        logits = context.run({"input_ids": [tokens], "attention_mask": mask})["logits"]
        tokens = [int(logits.argmax())]
        if tokens[0] == tokenizer.token_to_id("<|im_end|>"):
            return
        yield stream.step(tokenizer, tokens[0]) or ""


def main() -> None:
    context = load().context()
    tokenizer = Tokenizer.from_file(str(FOLDER / "tokenizer.json"))
    for question in sys.argv[1:] or sys.stdin:
        for piece in answer(context, tokenizer, question.strip()):
            print(piece, end="", flush=True)
        print()


if __name__ == "__main__":
    main()
