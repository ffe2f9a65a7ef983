import time
from collections.abc import Callable, Sequence
from statistics import median

LEAST_ROUNDS = 3


def interleaved_ms(
    runs: Sequence[Callable[[], object]],
    seconds: float,
    turn: float = 0.03,
    summary: Callable[[list[float]], float] = median,
) -> list[float]:
    """The engines take short turns, so that all meet the same changes in the machine's speed."""
    times: list[list[float]] = [[] for _ in runs]
    deadline = time.perf_counter() + seconds
    rounds = 0
    while rounds < LEAST_ROUNDS or time.perf_counter() < deadline:
        rounds += 1
        for run, samples in zip(runs, times, strict=True):
            # A turn starts untimed: caches refill, and the last engine's threads go to sleep.
            for phase in ([], samples):
                start = time.perf_counter()
                end = start + turn
                while start < end:
                    run()
                    phase.append((time.perf_counter() - start) * 1e3)
                    start = time.perf_counter()
    return [summary(samples) for samples in times]
