"""Loads and runs one model in this fresh process. Prints its times and rise in peak memory as JSON."""

import json
import re
import sys
import time
from pathlib import Path

from engines import ENGINES, version
from models import sample_feeds


def resident_mb(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) / 1024


def main(engine: str, name: str, path: str, threads: str) -> None:
    version(engine)  # Importing it is not part of the measurement.
    feeds = sample_feeds(name, 1)
    before = resident_mb("VmRSS")
    start = time.perf_counter()
    run = ENGINES[engine](Path(path), feeds, int(threads))
    opened = time.perf_counter()
    run()
    answered = time.perf_counter()
    run()
    times = {"open_ms": (opened - start) * 1e3, "answer_ms": (answered - start) * 1e3}
    print(json.dumps({**times, "memory_mb": resident_mb("VmHWM") - before}))


if __name__ == "__main__":
    main(*sys.argv[1:])
