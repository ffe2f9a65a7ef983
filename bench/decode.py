"""Times generating a token at a time beside ONNX Runtime and its GenAI library, and compares the tokens."""

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from generators import GenAI, Generator, PassingCache, Stateful, Tokens
from models import FOLDER
from tables import print_head, print_row

import graven

DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, LONG_PROMPT = 512, 2000
TIMED_TOKENS, COMPARED_TOKENS = 32, 200
SECONDS_TO_SETTLE = 0.3  # The last engine's threads stop spinning.


def four_bit_folder() -> Path:
    """With the builder's defaults, under which activations are rounded to 8 bits."""
    folder = FOLDER / "smollm2.genai"
    if not (folder / "genai_config.json").exists():
        with tempfile.TemporaryDirectory() as cache:
            job = ["-m", DECODER, "-p", "int4", "-e", "cpu", "-o", str(folder), "-c", cache]
            builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
            subprocess.run([*builder, *job, "--extra_options", "hf_token=false"], check=True)
    return folder


def prompt_of(length: int, batch: int = 1) -> Tokens:
    return np.random.default_rng(0).integers(1000, 20000, (batch, length))


def generate(engine: Generator, tokens: Tokens, count: int) -> tuple[Tokens, list[float]]:
    """The next tokens, and the seconds that each took."""
    found, seconds = [], []
    for _ in range(count):
        start = time.perf_counter()
        tokens = engine.next_tokens(tokens)
        seconds.append(time.perf_counter() - start)
        found.append(tokens)
    return np.concatenate(found, 1), seconds


def interleaved(engines: Sequence[Generator], prompt: int, rounds: int) -> list[tuple[float, float]]:
    """For each engine, the median seconds of the prompt and of a token. The first round is not timed."""
    runs: list[list[list[float]]] = [[] for _ in engines]
    for _ in range(1 + rounds):
        for engine, own in zip(engines, runs, strict=True):
            time.sleep(SECONDS_TO_SETTLE)
            engine.reset()
            own.append(generate(engine, prompt_of(prompt), 1 + TIMED_TOKENS)[1])
    return [
        (median(run[0] for run in own[1:]), median(t for run in own[1:] for t in run[1:])) for own in runs
    ]


def read_rate(threads: int) -> float:
    """The bytes a second that these threads read from memory."""
    parts = [np.ones(1 << 26, np.uint32) for _ in range(threads)]
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(10):
            start = time.perf_counter()
            list(pool.map(np.max, parts))
            seconds.append(time.perf_counter() - start)
    return sum(part.nbytes for part in parts) / min(seconds)


def matmul_bytes(path: Path) -> int:
    """Of the weights that each token reads."""
    import onnx

    graph = onnx.load(path).graph
    read = {name for node in graph.node if node.op_type == "MatMulNBits" for name in node.input}
    return sum(len(weight.raw_data) for weight in graph.initializer if weight.name in read)


def stateful(path: Path, threads: int) -> Stateful:
    return Stateful(graven.load(path, threads=threads).context())


def peak_megabytes(make: Callable[[], Generator]) -> float:
    """Of this process, which must be a new one."""
    engine = make()
    engine.reset()
    generate(engine, prompt_of(PROMPT), TIMED_TOKENS)
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1e3


def time_stateful(folder: Path, threads: int, rounds: int) -> None:
    source, compiled = four_bit_folder(), folder / "stateful.gvn"
    graven.compile(source / "model.onnx", compiled, stateful=True, last_position=["logits"])
    weights, rate = matmul_bytes(source / "model.onnx"), read_rate(threads)
    title = f"{DECODER} in 4 bits, {threads} thread(s). Memory reads at {rate / 1e9:.1f} GB/s."
    columns = ["Prompt, s", "GenAI, s", "Token, ms", "GenAI, ms", "Speed-up", "Share of memory's rate"]
    print_head(title, "Tokens of prompt", *columns)
    for prompt in (PROMPT, LONG_PROMPT):
        ours = stateful(compiled, threads)
        peer = GenAI(source, threads, prompt + 2 * TIMED_TOKENS)
        (our_prompt, token), (their_prompt, their_token) = interleaved([ours, peer], prompt, rounds)
        cache = sum(each.nbytes for each in ours.context.state().values()) * (
            1 - TIMED_TOKENS / 2 / ours.context.length
        )
        figures = [our_prompt, their_prompt, token * 1e3, their_token * 1e3, their_token / token]
        print_row(prompt, *(f"{figure:.2f}" for figure in figures), f"{(weights + cache) / token / rate:.0%}")
    makers: list[Callable[[], Generator]] = [
        partial(stateful, compiled, threads),
        partial(GenAI, source, threads, PROMPT + 2 * TIMED_TOKENS),
    ]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        our_peak, their_peak = pool.map(peak_megabytes, makers, chunksize=1)
    print(f"\nPeak memory after {PROMPT} tokens: {our_peak:.0f} MB, and {their_peak:.0f} MB for GenAI.")


def time_passing(folder: Path, threads: int, rounds: int) -> None:
    from decoder import onnx_files

    title = f"With the cache as inputs and outputs, after {PROMPT} tokens, {threads} thread(s)."
    print_head(title, "Weights", "Token, ms", "ONNX Runtime, ms", "Speed-up")
    ratios = []
    for name, path in (onnx_files() | {"4 bits": four_bit_folder() / "model.onnx"}).items():
        graven.compile(path, folder / "plain.gvn")
        engines = [PassingCache(each, threads) for each in (folder / "plain.gvn", path)]
        (_, ours), (_, theirs) = interleaved(engines, PROMPT, rounds)
        ratios.append(theirs / ours)
        print_row(name, f"{ours * 1e3:.2f}", f"{theirs * 1e3:.2f}", f"{ratios[-1]:.2f}")
    print_row("Geometric mean", "", "", f"{geometric_mean(ratios):.2f}")


def compare_tokens(folder: Path, threads: int, _rounds: int) -> None:
    from decoder import onnx_files

    source = onnx_files()["float32"]
    graven.compile(source, folder / "float32.gvn", stateful=True)
    ours, peer = stateful(folder / "float32.gvn", threads), PassingCache(source, threads)
    padded = prompt_of(12, batch=3)
    padded[1, :5] = padded[2, :9] = -1
    agreements = {}
    for name, prompt in {"One prompt": prompt_of(12), "After a reset, a left-padded batch": padded}.items():
        ours.reset()
        peer.reset()
        expected = generate(peer, prompt, COMPARED_TOKENS)[0]
        agreements[name] = generate(ours, prompt, COMPARED_TOKENS)[0] == expected

    assert ours.mask is not None
    ours.context.cut(padded.shape[1])
    clone = Stateful(ours.context.clone())
    clone.mask = ours.mask = ours.mask[:, : padded.shape[1]]
    for name, engine in {"Cut back to its prompt": ours, "A clone of that": clone}.items():
        agreements[name] = generate(engine, expected[:, :1], COMPARED_TOKENS - 1)[0] == expected[:, 1:]
    print_head("Greedy tokens in float32, beside those of ONNX Runtime.", "Case", "Equal", "Of")
    for name, agreement in agreements.items():
        print_row(name, agreement.sum(), agreement.size)
    if not all(agreement.all() for agreement in agreements.values()):
        sys.exit("the tokens differ")


def main() -> None:
    parts = {"stateful": time_stateful, "passing": time_passing, "tokens": compare_tokens}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in [options.only] if options.only else parts:
            parts[name](Path(folder), options.threads, options.rounds)


if __name__ == "__main__":
    main()
