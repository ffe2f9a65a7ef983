"""Serves a model over HTTP with Ray Serve: batches, replicas, health checks and a new model under load.

pip install . 'ray[serve]'
python examples/ray_serve.py examples/digits/digits.onnx

The model has one input, in which only the batch varies. A request is a POST of one sample as a .npy file, and
its answer is the first output in the same form. Type the path of another model to swap it in.
"""

import asyncio
import io
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from local_ray import keep_ray_on_this_machine, keep_replica_on_this_machine
from numpy.typing import NDArray
from starlette.requests import Request
from starlette.responses import Response

import graven

REPLICAS, LARGEST_BATCH, PORT = 2, 16, 8000
DTYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}

Opener = Callable[[Path], Any]  # It gives an InferenceSession.


def on_one_thread(path: Path) -> graven.InferenceSession:
    return graven.InferenceSession(path, SimpleNamespace(intra_op_num_threads=1))


class Engine:
    def __init__(self, path: Path, open_session: Opener) -> None:
        self.path, self.session = path, open_session(path)
        (self.input,) = self.session.get_inputs()
        dtype = DTYPES.get(self.input.type, self.input.type.removeprefix("tensor(").removesuffix(")"))
        self.blank = np.zeros(self.input.shape[1:], dtype)
        self.run([self.blank])  # It packs its weights now, not for the first client.

    def require_fit(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        if (shape, dtype) != (self.blank.shape, self.blank.dtype):
            raise ValueError(f"expected {self.blank.dtype}{self.blank.shape}, got {dtype}{shape}")

    def parse(self, body: bytes) -> NDArray[Any]:
        """The header is checked first, since it may ask for any amount of memory."""
        np.lib.format.read_magic(file := io.BytesIO(body))
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        self.require_fit(shape, dtype)
        return np.lib.format.read_array(io.BytesIO(body))

    def run(self, samples: list[NDArray[Any]]) -> NDArray[Any]:
        return np.asarray(self.session.run(None, {self.input.name: np.stack(samples)})[0])

    def answer(self, samples: list[NDArray[Any]]) -> list[Response]:
        """A sample that the model refuses, as for an index out of range, fails alone."""
        try:
            return [Response(as_npy(row), headers={"X-Model": self.path.name}) for row in self.run(samples)]
        except graven.Error as error:
            return [refusal(error)] if len(samples) == 1 else [self.answer([each])[0] for each in samples]


def as_npy(array: NDArray[Any]) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def refusal(error: Exception) -> Response:
    return Response(str(error), status_code=400)


def application(current: Path, open_session: Opener) -> Any:  # noqa: ANN401
    """Its replicas serve the model that the link `current` leads to."""
    from ray import serve

    class Service:
        def __init__(self) -> None:
            keep_replica_on_this_machine()
            self.engine = Engine(current.resolve(), open_session)
            # Each further thread that ran the model would keep memory for a whole batch.
            self.runner = ThreadPoolExecutor(1)

        async def __call__(self, request: Request) -> Any:  # noqa: ANN401
            body = await request.body()
            try:
                sample = self.engine.parse(body)
            except Exception as error:  # NumPy raises several kinds for a damaged header.
                return refusal(error)
            return await self.in_a_batch(sample)

        @serve.batch(max_batch_size=LARGEST_BATCH, batch_wait_timeout_s=0.002)  # type: ignore[untyped-decorator]
        async def in_a_batch(self, samples: list[NDArray[Any]]) -> list[Response]:
            # A run releases the GIL, so the next batch gathers meanwhile.
            return await asyncio.wrap_future(self.runner.submit(self.engine.answer, samples))

        async def check_health(self) -> None:
            """Ray replaces a replica in which this raises or hangs."""
            if (path := current.resolve()) != self.engine.path:
                # The old model answers meanwhile.
                self.engine = await asyncio.to_thread(Engine, path, open_session)
            await asyncio.wrap_future(self.runner.submit(self.engine.run, [self.engine.blank]))

    settings = {
        "num_replicas": REPLICAS,
        "max_ongoing_requests": 2 * LARGEST_BATCH,
        "health_check_period_s": 2,
    }
    return serve.deployment(**settings)(Service).bind()


@contextmanager
def local_cluster(port: int = PORT) -> Iterator[Path]:
    """Gives a folder that lasts as long."""
    with tempfile.TemporaryDirectory() as home:
        keep_ray_on_this_machine(Path(home))
        import ray
        from ray import serve

        ray.init("local", num_cpus=REPLICAS, include_dashboard=False)
        try:
            serve.start(http_options={"host": "127.0.0.1", "port": port})
            yield Path(home)
        finally:
            serve.shutdown()
            ray.shutdown()


@contextmanager
def serving(
    first: Path, folder: Path, open_session: Opener = on_one_thread
) -> Iterator[Callable[[Path], None]]:
    """Gives a function that swaps another model in."""
    from ray import serve

    engine, current, upcoming = Engine(first, open_session), folder / "current", folder / "upcoming"

    def swap(path: Path) -> None:
        # A bad file fails here, and the replicas find a good one compiled.
        blank = Engine(path, open_session).blank
        engine.require_fit(blank.shape, blank.dtype)
        upcoming.symlink_to(path.resolve())
        upcoming.replace(current)

    swap(first)
    serve.run(application(current, open_session), logging_config={"enable_access_log": False})
    yield swap
    serve.delete("default")


def main(first: str) -> None:
    with local_cluster() as folder, serving(Path(first), folder) as swap:
        print(f"Serving at http://127.0.0.1:{PORT}/. Type the path of a new model, or Ctrl-D to stop.")
        for line in sys.stdin:
            try:
                swap(Path(line.strip()))
                print("The replicas take it at their next health check.")
            except (graven.Error, ValueError, TypeError) as error:
                print(f"The old model stays: {error}")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
