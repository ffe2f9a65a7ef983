"""Times Graven beside ONNX Runtime and OpenVINO on the CPU, and prints Markdown tables."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
from chart import speedup_chart
from engines import ENGINES, version
from models import ROOT, TEXT, TRAINED, VISION, onnx_file, sample_feeds
from tables import print_head, print_row
from timing import interleaved_ms

import graven

PEERS = ["onnxruntime", "openvino"]
TOLERANCE = 1e-4
COLD_STARTS = 7


def json_from(*command: object) -> Any:  # noqa: ANN401
    return json.loads(
        subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE).stdout
    )


def compiled(name: str, batch: int, folder: Path) -> Path:
    path = folder / f"{name}-{batch}.gvn"
    if not path.exists():
        shapes = {key: value.shape for key, value in sample_feeds(name, batch).items()}
        graven.compile(onnx_file(name), path, shapes=shapes)
    return path


def gigaflop(path: Path) -> float:
    report = json_from(ROOT / "build/bin/graven", "bench", path, "--seconds", 0, "--profile", "--json")
    return float(sum(node["gflops"] * node["ms"] / 1e3 for node in report["nodes"]))


def latency_table(options: argparse.Namespace, threads: int, folder: Path) -> dict[str, list[float]]:
    peak = json_from(ROOT / "build/bin/fma_peak") * threads
    title = f"Batch {options.batch}, {threads} thread(s), median ms. The FMA peak is {peak:.0f} GFLOP/s."
    print_head(
        title, "Model", "Graven", "ONNX Runtime", "OpenVINO", "vs ORT", "vs OV", "Share of peak", "Error"
    )
    speedups = {}
    for name in options.models:
        feeds = sample_feeds(name, options.batch)
        ours = compiled(name, options.batch, folder)
        runs = [
            start(onnx_file(name) if key in PEERS else ours, feeds, threads) for key, start in ENGINES.items()
        ]
        error = np.linalg.norm(runs[0]() - runs[1]()) / np.linalg.norm(runs[1]())
        if not error < TOLERANCE:
            raise SystemExit(f"{name} is {error:.1e} relative L2 from ONNX Runtime")
        times = interleaved_ms(runs, options.seconds)
        speedups[name] = [peer / times[0] for peer in times[1:]]
        share = gigaflop(compiled(name, 1, folder)) * options.batch / times[0] * 1e3 / peak
        print_row(name, *(f"{value:.2f}" for value in times + speedups[name]), f"{share:.0%}", f"{error:.0e}")
    means = [geometric_mean(column) for column in zip(*speedups.values(), strict=True)]
    print_row("**Geometric mean**", "", "", "", *(f"**{mean:.2f}**" for mean in means), "", "")
    return {**speedups, "geometric mean": means}


def start_up_table(options: argparse.Namespace, threads: int, folder: Path) -> None:
    title = (
        f"Start-up in fresh processes on {threads} thread(s), Graven / ONNX Runtime, median of {COLD_STARTS}."
    )
    print_head(
        title, "Model", "Load and first run, ms", "Rise in peak memory, MB", "Pre-packed load / session, ms"
    )
    program = ROOT / "build/bin/graven"
    cold_start = [sys.executable, Path(__file__).with_name("cold_start.py")]
    for name in options.models:
        plain, tuned = compiled(name, 1, folder), folder / "tuned.gvn"
        subprocess.run(
            [program, "tune", plain, "-o", tuned, f"--threads={threads}"], check=True, capture_output=True
        )
        os.sync()  # Or the files would be written back during the timing.
        commands = [
            [*cold_start, "graven", name, plain, threads],
            [*cold_start, "onnxruntime", name, onnx_file(name), threads],
            [program, "bench", tuned, "--threads", threads, "--seconds", 0, "--json"],
        ]
        rounds = [[json_from(*command) for command in commands] for _ in range(COLD_STARTS)]
        columns = [
            ((0, "answer_ms"), (1, "answer_ms")),
            ((0, "memory_mb"), (1, "memory_mb")),
            ((2, "load_ms"), (1, "open_ms")),
        ]
        medians = [[median(row[side][key] for row in rounds) for side, key in column] for column in columns]
        print_row(name, *(f"{ours:.0f} / {peer:.0f}" for ours, peer in medians))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", nargs="+", default=[*VISION, TEXT], help=f"torchvision names, {TEXT} or {TRAINED}"
    )
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=10, help="per model and thread count")
    parser.add_argument("--only", choices=["latency", "start-up"])
    parser.add_argument("--chart", type=Path, help="draw the speed-ups on the last thread count as SVG")
    options = parser.parse_args()
    print(", ".join(f"{engine} {version(engine)}" for engine in ENGINES))
    with tempfile.TemporaryDirectory() as folder:
        for threads in options.threads if options.only != "start-up" else []:
            speedups = latency_table(options, threads, Path(folder))
            if options.chart:
                title = f"Graven's speed-up, float32, batch {options.batch}, {threads} thread(s)"
                options.chart.write_text(
                    speedup_chart(title, ["over ONNX Runtime", "over OpenVINO"], speedups)
                )
        if options.only != "latency":
            start_up_table(options, options.threads[-1], Path(folder))


if __name__ == "__main__":
    main()
