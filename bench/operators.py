"""Times each ONNX operator alone beside ONNX Runtime, at a usual size and ten times that, and checks it."""

import argparse
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import onnx
import onnxruntime
from engines import onnxruntime_options
from numpy.typing import NDArray
from operator_case import Case
from operator_cases import all_cases
from tables import print_head, print_row
from timing import interleaved_ms

import graven
from graven import _core

SCALES = (1, 10)
SLOW = 0.67
# A case grows faster than ONNX Runtime's if its speed-up falls below 1, and by this factor, with the size.
GROWTH = 2
# One interruption can spoil all of a few runs, so a case that seems slow is timed again, this much longer.
SECOND_LOOK = 10


class NotInOnnxRuntime(Exception):
    pass


class WrongResult(Exception):
    pass


@dataclass
class Result:
    name: str
    threads: int
    times: list[tuple[float, float]]  # Ours and theirs, at each scale.

    @property
    def speedups(self) -> list[float]:
        return [theirs / ours for ours, theirs in self.times]

    @property
    def is_slow(self) -> bool:
        return min(self.speedups) < SLOW

    @property
    def grows_faster(self) -> bool:
        usual, large = self.speedups
        return large < min(1, usual / GROWTH)


def print_results_head(title: str) -> None:
    columns = ("Graven, ms", "ONNX Runtime", "Speed-up")
    print_head(title, "Case", "Threads", *columns, *(f"10x: {column}" for column in columns))


def print_result(result: Result) -> None:
    cells = (f"{ours:.3f} | {theirs:.3f} | {theirs / ours:.2f}" for ours, theirs in result.times)
    print_row(result.name, result.threads, *cells)


def check(case: Case, actual: NDArray[Any], expected: NDArray[Any]) -> None:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise WrongResult(f"{actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}")
    if case.is_random or np.array_equal(actual, expected):
        return
    is_half = np.float16 in (expected.dtype, case.dtype)
    is_float = expected.dtype.kind == "f"
    if expected.dtype != np.float64:
        exact = np.float32 if is_float else np.float64
        actual, expected = actual.astype(exact), expected.astype(exact)
    # Sums cancel, so an error counts against the typical element too.
    relative = (1e-2 if is_half else 1e-3) if is_float else 0
    size = np.abs(expected)
    typical = np.mean(size, where=np.isfinite(size)) if relative else 0
    is_close = np.abs(actual - expected) <= relative * (size + typical) + case.tolerance
    if not is_close.all():
        is_close |= (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    if not is_close.all():
        first = np.argmin(is_close)
        raise WrongResult(f"element {first} is {actual.flat[first]}, not {expected.flat[first]}")


def time_case(case: Case, thread_counts: Sequence[int], seconds: float) -> Iterator[tuple[float, float]]:
    """Our time and theirs, for each number of threads."""
    model, feeds = case.build()
    with tempfile.TemporaryDirectory() as folder:
        source, compiled = Path(folder, "case.onnx"), Path(folder, "case.gvn")
        onnx.save(model, source)
        for threads in thread_counts:
            try:
                theirs = onnxruntime.InferenceSession(source, onnxruntime_options(threads))
                expected = theirs.run(None, feeds)
            except Exception as error:  # Its errors have no base class of their own.
                raise NotInOnnxRuntime(error) from error
            if not compiled.exists():
                graven.compile(source, compiled)
            ours = graven.load(compiled, threads=threads)
            for actual, wanted in zip(ours.run(feeds).values(), expected, strict=True):
                check(case, actual, wanted)
            runs = [partial(ours.run, feeds), partial(theirs.run, None, feeds)]
            # Of so few runs, only the fastest is safe from other processes.
            our_time, their_time = interleaved_ms(runs, seconds, turn=seconds / 12, summary=min)
            yield our_time, their_time


def measure(sizes: Sequence[Case], thread_counts: Sequence[int], seconds: float) -> list[Result]:
    times = [list(time_case(case, thread_counts, seconds)) for case in sizes]
    return [
        Result(sizes[0].name, threads, each) for threads, *each in zip(thread_counts, *times, strict=True)
    ]


def print_summary(results: list[Result], thread_counts: Sequence[int]) -> None:
    for title, listed in (
        (f"Under {SLOW}x", [result for result in results if result.is_slow]),
        ("Growing faster with size", [result for result in results if result.grows_faster]),
    ):
        print_results_head(f"{title}: {len(listed)}")
        for result in sorted(listed, key=lambda result: min(result.speedups)):
            print_result(result)
    print_head("Geometric mean of the speed-ups", "Threads", "Cases", "Usual size", "10x", "Both")
    for threads in thread_counts:
        speedups = [result.speedups for result in results if result.threads == threads]
        usual, large = zip(*speedups, strict=True)
        means = (f"{geometric_mean(some):.2f}" for some in (usual, large, usual + large))
        print_row(threads, len(speedups), *means)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", metavar="REGEX", help="Of names like 'Gather float32 rows'")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=0.024, help="For each case, size and thread count")
    parser.add_argument("--list", action="store_true", help="Prints the names of the cases")
    parser.add_argument("--verbose", action="store_true", help="Says why ONNX Runtime does not run a case")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    onnxruntime.set_default_logger_severity(4)
    np.seterr(all="ignore")
    cases = [
        sizes
        for sizes in zip(*map(all_cases, SCALES), strict=True)
        if re.search(options.match, sizes[0].name)
    ]
    if options.list:
        print(*(sizes[0].name for sizes in cases), sep="\n")
        return
    results: list[Result] = []
    failures, covered = [], set()
    print_results_head("Fastest runs")
    for sizes in cases:
        name = sizes[0].name
        try:
            found = measure(sizes, options.threads, options.seconds)
            if any(result.is_slow or result.grows_faster for result in found):
                found = measure(sizes, options.threads, SECOND_LOOK * options.seconds)
        except NotInOnnxRuntime as error:
            if options.verbose:
                print(f"{name}: {error}", file=sys.stderr)
            continue
        except (graven.Error, WrongResult) as error:
            failures.append(f"{name}: {error}")
            continue
        covered.update(sizes[0].operators)
        results += found
        for result in found:
            print_result(result)
    if results:
        print_summary(results, options.threads)
    if not options.match:
        print("\nImported, but without a case that both run:", *sorted(set(_core.onnx_operators) - covered))
    if failures:
        sys.exit("\n".join(["\nFailed:", *failures]))


if __name__ == "__main__":
    main()
