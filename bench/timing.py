import time
from collections.abc import Callable, Sequence
from statistics import median

LEAST_ROUNDS = 3


def interleaved_ms(runs: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """The engines take short turns, so that all meet the same changes in the machine's speed."""
    times: list[list[float]] = [[] for _ in runs]
    deadline = time.perf_counter() + seconds
    rounds = 0
    while rounds < LEAST_ROUNDS or time.perf_counter() < deadline:
        rounds += 1
        for run, samples in zip(runs, times, strict=True):
            # A turn starts untimed: caches refill, and the last engine's threads go to sleep.
            for phase in ([], samples):
                end = time.perf_counter() + 0.03
                while (start := time.perf_counter()) < end:
                    run()
                    phase.append((time.perf_counter() - start) * 1e3)
    return [median(samples) for samples in times]
