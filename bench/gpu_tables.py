"""What the GPU's sweep measures of each case, and its tables."""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import geometric_mean
from typing import Any

from tables import print_head, print_row

PEERS = {"eager": "Eager", "compiled": "`torch.compile`"}
OURS = {"graven": "Graven", "tuned": "Tuned", "compute_80": "As compute_80"}
# A step is listed if those like it take this share of a run, and this many times their floor.
LEAST_SHARE, LEAST_OVER_FLOOR = 0.03, 5
LAUNCH_MS = 0.002  # No kernel takes less.


@dataclass
class Case:
    model: str
    precision: str
    batch: int
    errors: dict[str, float] = field(default_factory=dict)  # Relative L2, against PyTorch in float32.
    ms: dict[str, float] = field(default_factory=dict)
    steps: list[dict[str, Any]] = field(default_factory=list)
    start_seconds: list[float] = field(default_factory=list)  # With an empty and a warm kernel cache.

    def speedup(self, engine: str) -> float:
        return min(ms for peer, ms in self.ms.items() if peer in PEERS) / self.ms[engine]

    @property
    def error(self) -> float:
        return max(error for engine, error in self.errors.items() if engine in OURS)

    @property
    def is_accurate(self) -> bool:
        limit = max(1e-4 if self.precision == "fp32" else 1e-2, 2 * self.errors["eager"])
        return all(error < limit for engine, error in self.errors.items() if engine in OURS)


def report_times(title: str, cases: list[Case]) -> None:
    timed = ["graven", *(peer for peer in PEERS if peer in cases[0].ms)]
    ours = [engine for engine in OURS if engine in cases[0].ms]
    heads = [
        *((OURS | PEERS)[engine] for engine in timed),
        "Speed-up",
        *(OURS[engine] for engine in ours[1:]),
    ]
    print_head(title, "Model", "Batch", *heads, "Error", "Eager's error")
    for case in cases:
        times = (f"{case.ms[engine]:.3f}" for engine in timed)
        speedups = (f"{case.speedup(engine):.2f}" for engine in ours)
        print_row(
            case.model, case.batch, *times, *speedups, f"{case.error:.1e}", f"{case.errors['eager']:.1e}"
        )
    means = (f"**{geometric_mean(case.speedup(engine) for case in cases):.2f}**" for engine in ours)
    print_row("**Geometric mean**", "", *[""] * len(timed), *means, "", "")


def report_starts(cases: list[Case]) -> None:
    print_head(
        "Seconds from the start of a process to its first results.",
        "Model",
        "Batch",
        "Empty cache",
        "Warm cache",
    )
    for case in cases:
        print_row(case.model, case.batch, *(f"{seconds:.1f}" for seconds in case.start_seconds))


def report_slow_steps(cases: list[Case]) -> None:
    title = f"Steps over {LEAST_SHARE:.0%} of a run and {LEAST_OVER_FLOOR}x their floor."
    print_head(title, "Model", "Batch", "Share", "Over floor", "Steps", "Operator", "Algorithm", "Shapes")
    for case in cases:
        alike = defaultdict(list)
        for step in case.steps:
            alike[step["op"], step["algorithm"], step["shapes"]].append(step)
        for kind, steps in alike.items():
            ms = sum(step["ms"] for step in steps)
            floor_ms = sum(max(step["floor_ms"], LAUNCH_MS) for step in steps)
            share = ms / sum(step["ms"] for step in case.steps)
            if share > LEAST_SHARE and ms > LEAST_OVER_FLOOR * floor_ms:
                print_row(case.model, case.batch, f"{share:.0%}", f"{ms / floor_ms:.0f}x", len(steps), *kind)
