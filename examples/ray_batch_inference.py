"""Classifies images with Ray Data on a local cluster, one model per worker, and compares with one process.

pip install . 'ray[data]'
python examples/ray_batch_inference.py
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from local_ray import keep_ray_on_this_machine
from numpy.typing import NDArray

import graven

DIGITS = Path(__file__).parent / "digits"
IMAGES, BATCH, WORKERS = 4096, 256, 2

Batch = dict[str, NDArray[Any]]


class Classifier:
    """Ray makes one in each worker. The model arrives there pickled, and packs its weights once."""

    def __init__(self, model: graven.Model) -> None:
        self.model = model

    def __call__(self, batch: Batch) -> Batch:
        return self.model.run({"images": batch["data"]})


def classify_with_ray(model: graven.Model, batches: list[NDArray[Any]]) -> NDArray[Any]:
    import ray  # It reads its settings as it is imported.

    ray.init("local", num_cpus=WORKERS + 1, include_dashboard=False)
    ray.data.DataContext.get_current().execution_options.preserve_order = True
    results = ray.data.from_numpy(batches).map_batches(
        Classifier,
        fn_constructor_args=[model],
        batch_size=BATCH,
        compute=ray.data.ActorPoolStrategy(size=WORKERS),
    )
    probabilities = np.concatenate([batch["probabilities"] for batch in results.iter_batches()])
    ray.shutdown()
    return probabilities


def main(folder: Path) -> int:
    graven.compile(DIGITS / "digits.onnx", folder / "digits.gvn")
    model = graven.load(folder / "digits.gvn", threads=1)  # Ray gives each worker one core.
    images = np.random.default_rng(0).uniform(0, 16, (IMAGES, 1, 8, 8)).astype(np.float32)
    batches = np.split(images, IMAGES // BATCH)

    keep_ray_on_this_machine(folder)
    alone = np.concatenate([model.run({"images": batch})["probabilities"] for batch in batches])
    agrees = np.array_equal(classify_with_ray(model, batches), alone)
    print(
        f"{WORKERS} workers and one process give {'the same' if agrees else 'other'} bits for {IMAGES} images"
    )
    return 0 if agrees else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(main(Path(name)))
