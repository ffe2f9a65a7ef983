"""Times Graven beside PyTorch on an NVIDIA GPU over many architectures, and lists the slowest steps."""

import argparse
import copy
import json
import multiprocessing
import os
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean
from threading import Barrier, Lock
from typing import Any

import gpu_engines
import torch
from architectures import ARCHITECTURES
from models import FOLDER
from tables import print_head, print_row

FILES = FOLDER / "sweep"
DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
# A step is listed if those like it take this share of a run, and this many times their floor.
LEAST_SHARE, LEAST_OVER_FLOOR = 0.03, 5
LAUNCH_MS = 0.002  # No kernel takes less.


@dataclass
class Case:
    precision: str
    batch: int
    error: float  # Relative L2, against PyTorch in float32.
    peer_error: float
    ms: dict[str, float] = field(default_factory=dict)
    steps: list[dict[str, Any]] = field(default_factory=list)

    @property
    def peer_ms(self) -> float:
        return min(ms for engine, ms in self.ms.items() if engine in ("eager", "compiled"))


@dataclass
class Result:
    cases: list[Case] = field(default_factory=list)
    failure: str = ""


def file_of(name: str, precision: str) -> Path:
    return FILES / f"{name}.{precision}.gvn"


def prepare(name: str, options: argparse.Namespace) -> list[tuple[Case, dict[str, gpu_engines.Run]]]:
    architecture = ARCHITECTURES[name]
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    network, source = architecture.seeded("cuda"), FILES / f"{name}.onnx"
    gpu_engines.export(network, architecture.input(2).cuda(), source)
    prepared = []
    for precision in options.precisions:
        path = file_of(name, precision)
        gpu_engines.command("compile", source, "-o", path, f"--precision={precision}")
        for batch in (1, architecture.large_batch):
            x = architecture.input(batch).cuda()
            with torch.no_grad():
                expected = network(x).contiguous()
            runs = {"graven": gpu_engines.graven(path, x, expected)}
            for peer in ["eager", "compiled"] if options.compile and precision != "fp32" else ["eager"]:
                runs[peer] = gpu_engines.pytorch(
                    copy.deepcopy(network), x, peer == "compiled", DTYPES[precision]
                )
            errors = [
                float((runs[key]().float() - expected).norm() / expected.norm())
                for key in ("graven", "eager")
            ]
            prepared.append((Case(precision, batch, error=errors[0], peer_error=errors[1]), runs))
            torch.cuda.empty_cache()
    return prepared


def profile(name: str, case: Case) -> list[dict[str, Any]]:
    shape = "x".join(map(str, (case.batch, *ARCHITECTURES[name].sample)))
    flags = ["--device=cuda", f"--shape=x={shape}", "--profile", "--json", "--seconds=0.02"]
    return list(json.loads(gpu_engines.command("bench", file_of(name, case.precision), *flags))["nodes"])


def measure(name: str, options: argparse.Namespace, ready: Barrier, turn: Lock) -> Result:
    """The architectures of a wave prepare side by side, and then take turns on an otherwise idle GPU."""
    result = Result()
    try:
        try:
            prepared = prepare(name, options)
        finally:
            ready.wait()
        with turn:
            for case, runs in prepared:
                case.ms = gpu_engines.synchronized_ms(runs, options.seconds)
                case.steps = profile(name, case) if options.profile else []
                result.cases.append(case)
    except Exception as error:
        result.failure = repr(error)[:300]
    ready.wait()  # A process that ends would disturb the others.
    return result


def measure_wave(names: list[str], options: argparse.Namespace) -> dict[str, Result]:
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(len(names), spawn) as pool:
        shared = options, manager.Barrier(len(names)), manager.Lock()
        futures = {name: pool.submit(measure, name, *shared) for name in names}
        return {name: future.result() for name, future in futures.items()}


def report_times(cases: list[tuple[str, Case]], precision: str) -> None:
    has_compiled = all("compiled" in case.ms for _, case in cases)
    peer = "the faster of eager and compiled" if has_compiled else "eager"
    title = f"{torch.cuda.get_device_name()}, {precision}, untuned, median ms. PyTorch is {peer}."
    print_head(title, "Model", "Batch", "Graven", "PyTorch", "Speed-up", "Error", "PyTorch's error")
    speedups = []
    for name, case in cases:
        speedups.append(case.peer_ms / case.ms["graven"])
        times = f"{case.ms['graven']:.3f}", f"{case.peer_ms:.3f}", f"{speedups[-1]:.2f}"
        print_row(name, case.batch, *times, f"{case.error:.1e}", f"{case.peer_error:.1e}")
    if speedups:
        print_row("**Geometric mean**", "", "", "", f"**{geometric_mean(speedups):.2f}**", "", "")


def report_slow_steps(cases: list[tuple[str, Case]]) -> None:
    title = f"Steps over {LEAST_SHARE:.0%} of a run and {LEAST_OVER_FLOOR}x their floor."
    print_head(title, "Model", "Batch", "Share", "Over floor", "Steps", "Operator", "Algorithm", "Shapes")
    for name, case in cases:
        alike = defaultdict(list)
        for step in case.steps:
            alike[step["op"], step["algorithm"], step["shapes"]].append(step)
        for kind, steps in alike.items():
            ms = sum(step["ms"] for step in steps)
            floor_ms = sum(max(step["floor_ms"], LAUNCH_MS) for step in steps)
            share = ms / sum(step["ms"] for step in case.steps)
            if share > LEAST_SHARE and ms > LEAST_OVER_FLOOR * floor_ms:
                print_row(name, case.batch, f"{share:.0%}", f"{ms / floor_ms:.0f}x", len(steps), *kind)


def problems_of(result: Result) -> list[str]:
    wrong = [case for case in result.cases if not case.error < max(1e-2, 2 * case.peer_error)]
    return (
        [result.failure]
        if result.failure
        else [f"beyond the tolerance at batch {case.batch}" for case in wrong]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(ARCHITECTURES), default=list(ARCHITECTURES))
    parser.add_argument("--precisions", nargs="+", choices=list(DTYPES), default=["fp16"])
    parser.add_argument("--profile", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument(
        "--compile", action="store_true", help="time torch.compile too, which takes far longer"
    )
    parser.add_argument("--seconds", type=float, default=1, help="of timing, for each case")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 16), help="models held at once")
    parser.add_argument("--json", type=Path, help="write every time, of each step too")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    FILES.mkdir(parents=True, exist_ok=True)
    results: dict[str, Result] = {}
    for first in range(0, len(options.models), options.jobs):
        results |= measure_wave(options.models[first : first + options.jobs], options)
    cases = [(name, case) for name, result in results.items() for case in result.cases]
    for precision in options.precisions:
        chosen = [(name, case) for name, case in cases if case.precision == precision]
        report_times(chosen, precision)
        if options.profile:
            report_slow_steps(chosen)
    if options.json:
        options.json.write_text(json.dumps([{"model": name, **asdict(case)} for name, case in cases]))
    if problems := [
        f"{name}: {problem}" for name, result in results.items() for problem in problems_of(result)
    ]:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
