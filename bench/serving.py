"""Loads examples/ray_serve.py on loopback, on both engines.

First they take turns in the same replicas, since Ray's own work varies by more than the engines differ. Then
each goes through a model swap and a killed replica.

Each answer is checked against the model that the service names. Some requests are bad, and must fail alone.
"""

import argparse
import asyncio
import io
import os
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
import numpy as np
import onnx
import onnxruntime
import psutil
from models import onnx_file
from tables import print_head, print_row

EXAMPLES = Path(__file__).parent.parent / "examples"
sys.path.append(str(EXAMPLES))
os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))  # For Ray's workers.
import ray_serve  # noqa: E402

CLIENTS, SAMPLES = 64, 8
BAD_SHARE = 0.02
LARGEST_ERROR = 1e-3
LARGEST_GROWTH = 1.1
TURN_SECONDS = 3.7  # Out of step with what Ray does every 2, 5 or 10 s.
SWAP_AT, KILL_AT = 0.2, 0.5  # Shares of the whole time.


def on_onnx_runtime(path: Path) -> Any:  # noqa: ANN401
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


ENGINES = {"Graven": ray_serve.on_one_thread, "ONNX Runtime": on_onnx_runtime}


def engine_at(moment: float) -> str:
    """By the monotonic clock, which all processes share."""
    return list(ENGINES)[int(moment / TURN_SECONDS) % len(ENGINES)]


class InTurns:
    """A session of each engine. A run adds its start, samples and processor time to the log."""

    def __init__(self, log: Path, path: Path) -> None:
        self.log, self.sessions = log, {name: open_session(path) for name, open_session in ENGINES.items()}
        self.get_inputs = self.sessions["Graven"].get_inputs

    def run(self, names: None, feed: dict[str, Any]) -> Any:  # noqa: ANN401
        start, used = time.monotonic(), time.thread_time()
        outputs = self.sessions[engine_at(start)].run(names, feed)
        with self.log.open("a") as log:
            print(start, len(outputs[0]), time.thread_time() - used, file=log)
        return outputs


def retrained(path: Path, folder: Path) -> Path:
    """The same network with other answers."""
    model = onnx.load(path)
    weight = [each for each in model.graph.initializer if len(each.dims) > 1][-1]
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight) * -0.5, weight.name))
    onnx.save(model, folder / "retrained.onnx")
    return folder / "retrained.onnx"


def replicas() -> list[Any]:
    children = psutil.Process().children(recursive=True)
    return [each for each in children if each.is_running() and each.name().startswith("ray::ServeRepl")]


def largest_replica_mb() -> float:
    return float(max(each.memory_full_info().uss for each in replicas()) / 1e6)


class Load:
    def __init__(self, models: list[Path], url: str) -> None:
        engines = [ray_serve.Engine(path, on_onnx_runtime) for path in models]
        samples = list(
            np.random.default_rng(0).standard_normal((SAMPLES, *engines[0].blank.shape), np.float32)
        )
        self.url = url
        self.good = [ray_serve.as_npy(each) for each in samples]
        self.bad = [b"text", ray_serve.as_npy(samples[0][1:]), self.good[0][:-1]]
        self.expected = {engine.path.name: engine.run(samples) for engine in engines}
        self.outcomes: Counter[str] = Counter()
        self.seconds: list[float] = []  # Of each right answer.
        self.moments: list[float] = []  # When it came.
        self.is_over = False

    async def client(self, session: Any, seed: int) -> None:  # noqa: ANN401
        random = np.random.default_rng(seed)
        while not self.is_over:
            sample, is_bad = int(random.integers(SAMPLES)), random.random() < BAD_SHARE
            body = self.bad[sample % len(self.bad)] if is_bad else self.good[sample]
            start = time.perf_counter()
            async with session.post(self.url, data=body) as response:
                answer = await response.read()
            if response.status >= 500:
                self.outcomes["lost"] += 1
            elif is_bad or response.status != 200:
                self.outcomes["refused" if is_bad and response.status == 400 else "wrong"] += 1
            else:
                model = response.headers["X-Model"]
                expected = self.expected[model][sample]
                error = np.linalg.norm(np.load(io.BytesIO(answer)) - expected) / np.linalg.norm(expected)
                self.outcomes[model if error <= LARGEST_ERROR else "wrong"] += 1
                self.seconds.append(time.perf_counter() - start)
                self.moments.append(time.monotonic())

    async def during(self, events: Callable[[], None]) -> None:
        async with aiohttp.ClientSession() as session:
            clients = asyncio.gather(*(self.client(session, seed) for seed in range(CLIENTS)))
            try:
                await asyncio.to_thread(events)
            finally:
                self.is_over = True
                await clients


def compare_in_turns(model: Path, folder: Path, url: str, seconds: float) -> list[str]:
    """What went wrong. A first round is left out, in which Ray is still starting and the arenas grow."""
    log, load, round_seconds = folder / "runs.txt", Load([model], url), TURN_SECONDS * len(ENGINES)
    rounds = max(1, round(seconds / round_seconds))
    with ray_serve.serving(model, folder, partial(InTurns, log)):
        start = time.monotonic() + round_seconds
        end = start + rounds * round_seconds
        asyncio.run(load.during(lambda: time.sleep(end - time.monotonic())))
    print_head(f"{CLIENTS} clients, in turns", "Engine", "Answers a second", "In the engine (ms an answer)")
    runs = np.loadtxt(log)
    for name in ENGINES:
        answers = sum(start <= moment < end and engine_at(moment) == name for moment in load.moments)
        own = [start <= moment < end and engine_at(moment) == name for moment in runs[:, 0]]
        _, samples, used = runs[own].sum(0)
        print_row(name, f"{answers / (rounds * TURN_SECONDS):.1f}", f"{1e3 * used / samples:.1f}")
    return ["in turns: an answer was wrong or lost"] if load.outcomes["wrong"] + load.outcomes["lost"] else []


def measure(
    name: str, swap: Callable[[Path], None], models: list[Path], url: str, seconds: float
) -> list[str]:
    """What went wrong."""
    load, memory, before_kill = Load(models, url), [], Counter[str]()
    start = time.perf_counter()

    def wait_for(share: float) -> None:
        time.sleep(max(0, start + share * seconds - time.perf_counter()))

    def events() -> None:
        wait_for(SWAP_AT)
        swap(models[1])
        wait_for(KILL_AT)
        memory.append(largest_replica_mb())
        before_kill.update(load.outcomes)
        replicas()[0].kill()
        wait_for(1)
        memory.append(largest_replica_mb())

    asyncio.run(load.during(events))
    elapsed, outcomes = time.perf_counter() - start, load.outcomes
    print_row(
        name,
        f"{len(load.seconds) / elapsed:.1f}",
        f"{1e3 * np.quantile(load.seconds, 0.99):.0f}",
        *(str(outcomes[each]) for each in (models[0].name, models[1].name, "wrong", "refused", "lost")),
        " to ".join(f"{each:.0f}" for each in memory),
    )
    faults = {
        "an answer was wrong": outcomes["wrong"] > 0,
        "a request was lost before the kill": before_kill["lost"] > 0,
        "the new model did not answer after the kill": outcomes[models[1].name]
        <= before_kill[models[1].name],
        "the killed replica was not replaced": len(replicas()) != ray_serve.REPLICAS,
        "a replica's memory grew": name == "Graven" and memory[1] > LARGEST_GROWTH * memory[0],
    }
    return [f"{name}: {fault}" for fault, happened in faults.items() if happened]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="mobilenet_v2", help="a torchvision classifier")
    parser.add_argument("--seconds", type=float, default=60, help="for the turns, and for each engine alone")
    flags = parser.parse_args()
    first, port = onnx_file(flags.model), free_port()
    url = f"http://127.0.0.1:{port}/"
    with ray_serve.local_cluster(port) as folder:
        faults = compare_in_turns(first, folder, url, flags.seconds)
        models = [first, retrained(first, folder)]
        counts = "Old model", "New model", "Wrong", "Bad, and refused", "Lost"
        print_head(
            "With a swap and a kill", "Engine", "Answers a second", "p99 (ms)", *counts, "Replica (MB)"
        )
        for name, open_session in ENGINES.items():
            with ray_serve.serving(first, folder, open_session) as swap:
                faults += measure(name, swap, models, url, flags.seconds)
    print(*faults, sep="\n", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
