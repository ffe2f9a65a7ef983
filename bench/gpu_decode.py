"""Times a decoder of Llama-3.2-1B's sizes on the GPU, beside torch.compile with a static cache."""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any, Protocol

import numpy as np
import torch
from models import FOLDER
from numpy.typing import NDArray
from tables import print_head, print_row
from torch import Tensor

import graven

SIZES = {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 64,
}
DEVICE = "cuda"
PROMPT, FIRST, LAST = 250, 256, 512  # Tokens are timed from the second length to the third.
WEIGHTS = {"float16": None, "4 bits": "int4"}


def seeded_decoder() -> Any:  # noqa: ANN401
    import transformers

    torch.manual_seed(0)
    with torch.device(DEVICE):
        config = transformers.LlamaConfig(**SIZES, tie_word_embeddings=True)
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16).eval()


def source_file() -> Path:
    from language_models import export_step

    path = FOLDER / "llama" / "model.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        export_step(seeded_decoder(), path, is_greedy=True)
    return path


def compiled_file(weights: str | None) -> Path:
    path = FOLDER / f"llama.{weights or 'fp16'}.gvn"
    if not path.exists():
        graven.compile(source_file(), path, stateful=True, weights=weights)
    return path


class Engine(Protocol):
    def start(self, prompt: Sequence[int]) -> None: ...

    def next_token(self, token: int) -> int:
        """Adds the token to the cache, and brings the likeliest one after it to the host."""

    def last_values(self) -> NDArray[np.float16]:
        """The cache of the last layer's values, which shows the errors of all layers before."""


class Graven:
    """Each start takes a new context, so that no length has been seen and the cache must grow."""

    def __init__(self, path: Path) -> None:
        self.model = graven.load(path, device=DEVICE)
        self.mask, self.positions = np.ones((1, LAST), np.int64), np.arange(LAST)[None]

    def start(self, prompt: Sequence[int]) -> None:
        self.context, self.length = self.model.context(), 0
        self.add(prompt)

    def add(self, tokens: Sequence[int]) -> int:
        begin, self.length = self.length, self.length + len(tokens)
        feeds = {
            "input_ids": np.array([tokens]),
            "attention_mask": self.mask[:, : self.length],
            "position_ids": self.positions[:, begin : self.length],
        }
        return int(self.context.run(feeds)["next_token"].item())

    def next_token(self, token: int) -> int:
        return self.add([token])

    def last_values(self) -> NDArray[np.float16]:
        return np.asarray(self.context.state()[self.model.states[-1].name])


class StaticCache:
    """As much of transformers' cache as a model needs that is given its mask and its positions."""

    def __init__(self) -> None:
        shape = (1, SIZES["num_key_value_heads"], LAST, SIZES["head_dim"])
        self.pairs = [
            [torch.zeros(shape, dtype=torch.float16, device=DEVICE) for _ in "kv"]
            for _ in range(SIZES["num_hidden_layers"])
        ]
        self.positions = torch.empty(0)

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: object, **__: object) -> list[Tensor]:
        for whole, rows in zip(self.pairs[layer], (keys, values), strict=True):
            whole.index_copy_(2, self.positions, rows)
        return self.pairs[layer]

    def get_seq_length(self, *_: object) -> int:
        return 0


class PyTorch:
    """One CUDA graph holds the compiled model, the choice of a token, and the step to the next position."""

    def __init__(self) -> None:
        self.network, self.cache = seeded_decoder(), StaticCache()
        self.token = torch.zeros(1, 1, dtype=torch.long, device=DEVICE)
        self.position = torch.zeros(1, dtype=torch.long, device=DEVICE)
        self.latest: int | None = None
        step = torch.compile(self.step, fullgraph=True)
        self.graph = torch.cuda.CUDAGraph()
        with torch.no_grad():
            for _ in range(3):
                step()
            with torch.cuda.graph(self.graph):
                step()

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        is_seen = torch.arange(LAST, device=DEVICE) <= positions[None, None, :, None]
        mask = torch.where(is_seen, 0.0, torch.finfo(torch.float16).min).half()
        self.cache.positions = positions
        inputs = {"attention_mask": mask, "position_ids": positions[None], "past_key_values": self.cache}
        return self.network(tokens, **inputs, logits_to_keep=1).logits

    def step(self) -> None:
        self.token.copy_(self.forward(self.token, self.position).argmax(-1))
        self.position.add_(1)

    def start(self, prompt: Sequence[int]) -> None:
        with torch.no_grad():
            self.forward(torch.tensor([prompt], device=DEVICE), torch.arange(len(prompt), device=DEVICE))
        self.position.fill_(len(prompt))

    def next_token(self, token: int) -> int:
        if token != self.latest:
            self.token.fill_(token)
        self.graph.replay()
        self.latest = int(self.token)
        return self.latest

    def last_values(self) -> NDArray[np.float16]:
        return np.asarray(self.cache.pairs[-1][1][:, :, : int(self.position)].cpu())


def warm_up(engine: Engine) -> list[int]:
    """With given tokens, up to the first length that is timed. Gives the engine's own choices."""
    tokens = np.random.default_rng(0).integers(0, SIZES["vocab_size"], FIRST).tolist()
    engine.start(tokens[:PROMPT])
    return [engine.next_token(token) for token in tokens[PROMPT:]]


def outcome(engine: Engine) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """What it chooses and caches after the prompt."""
    return np.array(warm_up(engine)), engine.last_values()[:, :, PROMPT:].astype(np.float32)


def token_seconds(engine: Engine) -> list[float]:
    warm_up(engine)
    token, times = 0, [time.perf_counter()]
    for _ in range(FIRST, LAST):
        token = engine.next_token(token)
        times.append(time.perf_counter())
    return list(np.diff(times))


def copy_rate() -> float:
    """The bytes a second that a large copy reads and writes."""
    source = torch.randint(0, 255, (1 << 30,), dtype=torch.uint8, device=DEVICE)
    target, seconds = torch.empty_like(source), []
    for _ in range(10):
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        target.copy_(source)
        stop.record()
        stop.synchronize()
        seconds.append(start.elapsed_time(stop) / 1e3)
    return float(2 * source.nbytes / median(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    # A token reads all of a file, which holds the tied table once.
    files = {name: compiled_file(weights) for name, weights in WEIGHTS.items()}
    engines: dict[str, Engine] = {"torch.compile": PyTorch()}
    engines |= {name: Graven(path) for name, path in files.items()}
    means: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(1 + rounds):
        for name, engine in engines.items():
            means[name].append(float(np.mean(token_seconds(engine))))
    seconds = {name: median(own[1:]) for name, own in means.items()}

    rate, card = copy_rate(), torch.cuda.get_device_name()
    title = f"From {FIRST} to {LAST} tokens on {card}, which copies {rate / 1e9:.0f} GB/s."
    print_head(title, "Engine", "Token, ms", "Speed-up", "Share of the copy's rate", "Error", "Same tokens")
    expected_tokens, expected = outcome(engines["torch.compile"])
    for name, engine in engines.items():
        tokens, values = outcome(engine)
        share = files.get(name, files["float16"]).stat().st_size / seconds[name] / rate
        speed_up = seconds["torch.compile"] / seconds[name]
        error = np.linalg.norm(values - expected) / np.linalg.norm(expected)
        figures = f"{seconds[name] * 1e3:.3f}", f"{speed_up:.2f}", f"{share:.0%}", f"{error:.1e}"
        print_row(name, *figures, f"{(tokens == expected_tokens).sum()} of {len(tokens)}")


if __name__ == "__main__":
    main()
