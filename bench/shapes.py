"""Times what a change of input shape costs, and how long compiling takes."""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from models import TEXT, Feeds, onnx_file, sample_feeds

import graven

REPEATS = 5  # Of each shape in a round.


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def run_all(model: graven.Model, sequence: list[Feeds]) -> None:
    for feeds in sequence:
        model.run(feeds)


def grouped_and_alternating(
    model: graven.Model, shapes: list[Feeds], rounds: int
) -> list[tuple[float, float]]:
    """Each round does the same runs in both orders, so that both meet the same changes in the machine."""
    grouped = [feeds for feeds in shapes for _ in range(REPEATS)]
    run_all(model, shapes)
    return [
        (seconds_of(partial(run_all, model, grouped)), seconds_of(partial(run_all, model, shapes * REPEATS)))
        for _ in range(rounds)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    workloads = {
        TEXT: [sample_feeds(TEXT, *size) for size in [(1, 8), (1, 32), (2, 24), (1, 128), (4, 16)]],
        "mobilenet_v2": [sample_feeds("mobilenet_v2", batch) for batch in range(1, 6)],
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.gvn")
        print(f"Five shapes, {REPEATS} runs each, {options.threads} thread(s), median of {options.rounds}.\n")
        print("| Model | Grouped by shape, ms | Alternating, ms | Cost of alternating |\n|---|---|---|---|")
        for name, shapes in workloads.items():
            graven.compile(onnx_file(name), path)
            pairs = grouped_and_alternating(
                graven.load(path, threads=options.threads), shapes, options.rounds
            )
            grouped, alternating = (median(column) * 1e3 for column in zip(*pairs, strict=True))
            cost = median(second / first for first, second in pairs) - 1
            print(f"| {name} | {grouped:.1f} | {alternating:.1f} | {cost:+.1%} |", flush=True)
        compile_resnet = partial(graven.compile, onnx_file("resnet50"), path)
        print(f"\nCompiling resnet50 takes {median(seconds_of(compile_resnet) for _ in range(3)):.2f} s.")


if __name__ == "__main__":
    main()
