"""Times Graven beside PyTorch on an NVIDIA GPU over many architectures, and lists the slowest steps."""

import argparse
import copy
import faulthandler
import json
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path
from threading import Barrier, Lock
from unittest.mock import patch

import gpu_engines
import torch
from architectures import ARCHITECTURES
from gpu_tables import Case, report_slow_steps, report_starts, report_times
from models import FOLDER

FILES = FOLDER / "gpu"
STUCK_SECONDS = 300  # A model that takes longer to prepare holds up all others, and prints where it is.
DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}


def file_of(case: Case) -> Path:
    return FILES / f"{case.model}.{case.precision}.gvn"


def command_on(case: Case, name: str, *flags: object) -> str:
    shape = "x".join(map(str, (case.batch, *ARCHITECTURES[case.model].sample)))
    return gpu_engines.command(name, file_of(case), "--device=cuda", f"--shape=x={shape}", *flags)


def seconds_to_start(case: Case) -> float:
    start = time.perf_counter()
    command_on(case, "bench", "--seconds=0")
    return time.perf_counter() - start


class Trial:
    """The engines of one case, ready to run."""

    def __init__(self, case: Case, network: torch.nn.Module, options: argparse.Namespace) -> None:
        self.case, self.options = case, options
        self.x = ARCHITECTURES[case.model].input(case.batch).cuda()
        with torch.no_grad():
            self.expected = network(self.x).contiguous()
        self.runs: dict[str, gpu_engines.Run] = {}
        self.add_file("graven", file_of(case))
        is_narrow = case.precision != "fp32"
        if options.compute_80 and is_narrow:
            with patch.dict(os.environ, GRAVEN_CUDA_COMPUTE_80="1"):
                self.add_file("compute_80", file_of(case))
        for peer in ["eager", "compiled"] if is_narrow and not options.eager_only else ["eager"]:
            self.add(
                peer,
                gpu_engines.pytorch(
                    copy.deepcopy(network), self.x, peer == "compiled", DTYPES[case.precision]
                ),
            )
        torch.cuda.empty_cache()

    def add(self, engine: str, run: gpu_engines.Run) -> None:
        self.runs[engine] = run
        self.case.errors[engine] = float((run().float() - self.expected).norm() / self.expected.norm())

    def add_file(self, engine: str, path: Path) -> None:
        self.add(engine, gpu_engines.graven(path, self.x, self.expected))

    def measure(self) -> None:
        """Needs the GPU to itself."""
        case = self.case
        if self.options.tune:
            tuned = file_of(case).with_suffix(f".{case.batch}.gvn")
            command_on(case, "tune", "-o", tuned)
            self.add_file("tuned", tuned)
        case.ms = gpu_engines.synchronized_ms(self.runs, self.options.seconds)
        if self.options.profile:
            case.steps = json.loads(command_on(case, "bench", "--profile", "--json", "--seconds=0.02"))[
                "nodes"
            ]
        if self.options.start:
            with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, GRAVEN_CACHE=cache):
                case.start_seconds = [seconds_to_start(case) for _ in range(2)]


def prepare(name: str, options: argparse.Namespace) -> list[Trial]:
    architecture = ARCHITECTURES[name]
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    network, source = architecture.seeded("cuda"), FILES / f"{name}.onnx"
    gpu_engines.export(network, architecture.input(2).cuda(), source)
    trials = []
    for precision in options.precisions:
        cases = [Case(name, precision, batch) for batch in (1, architecture.large_batch)]
        gpu_engines.command("compile", source, "-o", file_of(cases[0]), f"--precision={precision}")
        trials += [Trial(case, network, options) for case in cases]
    return trials


def record(case: Case, path: Path) -> None:
    with path.open("a") as file:
        print(json.dumps(asdict(case)), file=file)


def measure(name: str, options: argparse.Namespace, ready: Barrier, turn: Lock) -> list[Case] | str:
    """The architectures of a wave prepare side by side, and then take turns. A text says what failed."""
    start = time.perf_counter()
    try:
        try:
            faulthandler.dump_traceback_later(STUCK_SECONDS)
            trials = prepare(name, options)
            print(f"{name} is ready after {time.perf_counter() - start:.0f} s", file=sys.stderr)
        finally:
            faulthandler.cancel_dump_traceback_later()
            ready.wait()
        with turn:
            for trial in trials:
                trial.measure()
                if options.json:
                    record(trial.case, options.json)
        return [trial.case for trial in trials]
    except Exception as error:
        return f"{name}: {error!r:.300}"
    finally:
        ready.wait()  # A process that ends would disturb the others.


def measure_wave(names: list[str], options: argparse.Namespace) -> list[list[Case] | str]:
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(len(names), spawn) as pool:
        shared = options, manager.Barrier(len(names)), manager.Lock()
        futures = [pool.submit(measure, name, *shared) for name in names]
        return [future.result() for future in futures]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(ARCHITECTURES), default=list(ARCHITECTURES))
    parser.add_argument("--precisions", nargs="+", choices=list(DTYPES), default=["fp16", "fp32"])
    parser.add_argument(
        "--eager-only", action="store_true", help="leave out torch.compile, which takes far longer"
    )
    parser.add_argument(
        "--compute-80", action="store_true", help="also with only the kernels that every card has"
    )
    parser.add_argument("--tune", action="store_true", help="also tuned")
    parser.add_argument("--start", action="store_true", help="also time whole processes")
    parser.add_argument(
        "--profile", action=argparse.BooleanOptionalAction, default=True, help="list the slowest steps"
    )
    parser.add_argument("--seconds", type=float, default=1, help="of timing, for each case")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 16), help="models held at once")
    parser.add_argument("--json", type=Path, help="append a line for each case, as soon as it is timed")
    return parser.parse_args()


def report(cases: list[Case], options: argparse.Namespace) -> None:
    title = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {cases[0].precision}, median ms."
    report_times(title, cases)
    if options.profile:
        report_slow_steps(cases)
    if options.start:
        report_starts(cases)


def main() -> None:
    options = parse_options()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    FILES.mkdir(parents=True, exist_ok=True)
    cases: list[Case] = []
    failures: list[str] = []
    for first in range(0, len(options.models), options.jobs):
        for result in measure_wave(options.models[first : first + options.jobs], options):
            if isinstance(result, str):
                failures.append(result)
            else:
                cases += result
    for precision in dict.fromkeys(case.precision for case in cases):
        report([case for case in cases if case.precision == precision], options)
    failures += [
        f"{case.model}: beyond the tolerance in {case.precision} at batch {case.batch}"
        for case in cases
        if not case.is_accurate
    ]
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
