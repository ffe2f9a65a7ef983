"""Times untuned files of real models beside ONNX Runtime on the CPU, and checks their results."""

import argparse
import sys
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import onnxruntime
from accuracy import TOLERANCE, relative_error, worst_error
from engines import onnxruntime_options
from models import Feeds
from real_cases import Case, cases
from tables import print_head, print_row
from timing import interleaved_ms

import graven


def open_session(source: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime_options(threads)
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def largest_error(actual: Iterable[np.ndarray], expected: Iterable[np.ndarray]) -> float:
    return float(np.max([relative_error(*pair) for pair in zip(actual, expected, strict=True)]))


def tolerance_of(case: Case, feeds: Feeds, theirs: list[np.ndarray]) -> float:
    """Two engines may differ by what both lose to quantisation."""
    if case.original is None:
        return TOLERANCE
    return 2 * largest_error(theirs, open_session(case.original(), 0).run(None, feeds))


def measure(case: Case, options: argparse.Namespace) -> tuple[list[list[float]], float, float]:
    """Our time and theirs for each number of threads, the largest error, and its tolerance."""
    source, offered = case.source(), case.feeds()
    times, errors = [], []
    with tempfile.TemporaryDirectory() as folder:
        graven.compile(source, Path(folder, "model.gvn"))
        for threads in options.threads:
            model = graven.load(Path(folder, "model.gvn"), threads=threads)
            session = open_session(source, threads)
            feeds = {each.name: offered[each.name] for each in session.get_inputs()}
            theirs = session.run(None, feeds)
            errors.append(largest_error(model.run(feeds).values(), theirs))
            runs = [partial(model.run, feeds), partial(session.run, None, feeds)]
            times.append(interleaved_ms(runs, options.seconds))
    if case.parts and np.isfinite(errors).all():
        errors = [worst_error(part(), [feeds], "cpu") for part in case.parts]
    return times, float(np.max(errors)), tolerance_of(case, feeds, theirs)


def main() -> int:
    known = cases()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=known, default=known)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--seconds", type=float, default=2, help="per model and thread count")
    options = parser.parse_args()
    onnxruntime.disable_telemetry_events()
    columns = [each for count in options.threads for each in (f"{count} thread(s)", "Speed-up")]
    title = f"Median ms, Graven / ONNX Runtime {onnxruntime.__version__}"
    print_head(title, "Model", "Weights", "Input", *columns, "Error")
    speedups, failed = [], []
    for name in options.models:
        case = known[name]
        times, error, tolerance = measure(case, options)
        speedups.append([theirs / ours for ours, theirs in times])
        cells = [each for a, b in times for each in (f"{a:.4g} / {b:.4g}", f"{b / a:.2f}")]
        print_row(name, "trained" if case.is_trained else "seeded", case.about, *cells, f"{error:.0e}")
        if not error <= tolerance:
            failed.append(name)
    for label, summary in (("Geometric mean", geometric_mean), ("Worst", min)):
        cells = [
            each for column in zip(*speedups, strict=True) for each in ("", f"**{summary(column):.2f}**")
        ]
        print_row(f"**{label}**", "", "", *cells, "")
    if failed:
        print(f"Not within the tolerance: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
