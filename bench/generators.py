"""Engines that generate text greedily, behind one interface."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

import graven

Tokens = NDArray[np.int64]  # (batch, positions)
HEAD_SIZE = 64  # Some files leave it variable.


class Generator(Protocol):
    def reset(self) -> None: ...

    def next_tokens(self, tokens: Tokens) -> Tokens:
        """Adds the tokens to the cache, and gives the likeliest one after them for each sample."""


def feeds_for(names: list[str], tokens: Tokens, mask: Tokens) -> dict[str, Any]:
    positions = np.maximum(mask.cumsum(1)[:, -tokens.shape[1] :] - 1, 0)
    feeds = {"input_ids": tokens, "attention_mask": mask, "position_ids": positions}
    return {name: feeds[name] for name in names if name in feeds}


class Masked:
    """Keeps the attention mask, in which a negative token is padding."""

    def __init__(self) -> None:
        self.mask: Tokens | None = None

    def reset(self) -> None:
        self.mask = None

    def next_tokens(self, tokens: Tokens) -> Tokens:
        new = (tokens >= 0).astype(np.int64)
        self.mask = new if self.mask is None else np.concatenate([self.mask, new], 1)
        best: Tokens = self.logits(np.maximum(tokens, 0), self.mask)[:, -1:].argmax(-1)
        return best

    def logits(self, tokens: Tokens, mask: Tokens) -> NDArray[np.float32]:
        raise NotImplementedError


class Stateful(Masked):
    def __init__(self, context: graven.Context) -> None:
        super().__init__()
        self.context = context
        self.names = [port.name for port in context.inputs]

    def reset(self) -> None:
        super().reset()
        self.context.reset()

    def logits(self, tokens: Tokens, mask: Tokens) -> NDArray[np.float32]:
        return np.asarray(self.context.run(feeds_for(self.names, tokens, mask))["logits"])


class PassingCache(Masked):
    """Gives each present back as the next past."""

    def __init__(self, path: Path, threads: int, spins: bool = True) -> None:
        """Unless ONNX Runtime `spins`, its threads rest as soon as a run has ended."""
        super().__init__()
        self.cache: dict[str, Any] = {}
        if path.suffix == ".gvn":
            model = graven.load(path, threads=threads)
            self.shapes: dict[str, Any] = {port.name: port.shape for port in model.inputs}
            self.run: Callable[[dict[str, Any]], list[Any]] = lambda feeds: list(model.run(feeds).values())
        else:
            import onnxruntime

            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            options.add_session_config_entry("session.force_spinning_stop", "0" if spins else "1")
            session = onnxruntime.InferenceSession(path, options)
            self.shapes = {port.name: port.shape for port in session.get_inputs()}
            self.run = lambda feeds: session.run(None, feeds)

    def logits(self, tokens: Tokens, mask: Tokens) -> NDArray[np.float32]:
        pasts = {name: shape for name, shape in self.shapes.items() if name.startswith("past")}
        if mask.shape == tokens.shape:
            self.cache = {
                name: np.zeros((len(mask), s[1], 0, HEAD_SIZE), np.float32) for name, s in pasts.items()
            }
        outputs: list[NDArray[np.float32]] = self.run(feeds_for(list(self.shapes), tokens, mask) | self.cache)
        self.cache = dict(zip(pasts, outputs[1:], strict=True))
        return outputs[0]


class GenAI:
    """ONNX Runtime GenAI, for a batch of one. It keeps each token that it has chosen."""

    def __init__(self, folder: Path, threads: int, positions: int) -> None:
        import onnxruntime_genai

        config = onnxruntime_genai.Config(str(folder))
        config.overlay(
            json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}})
        )
        model = onnxruntime_genai.Model(config)
        params = onnxruntime_genai.GeneratorParams(model)
        params.set_search_options(max_length=positions, min_length=positions, do_sample=False)
        self.start = partial(onnxruntime_genai.Generator, model, params)
        self.generator: Any = None

    def reset(self) -> None:
        self.generator = None
        self.generator = self.start()

    def next_tokens(self, tokens: Tokens) -> Tokens:
        if tokens.size > 1:
            self.generator.append_tokens(tokens[0].astype(np.int32))
        self.generator.generate_next_token()
        return np.asarray(self.generator.get_next_tokens(), np.int64)[None]
