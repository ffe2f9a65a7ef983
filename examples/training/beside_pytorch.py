"""What the fine-tuning examples check their results with."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Batch = TypeVar("Batch")


def report(what: str, ours: NDArray[Any], theirs: NDArray[Any], tolerance: float) -> None:
    """Ends the program unless they agree."""
    error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    print(f"{what}: {error:.1e} relative L2 from PyTorch's")
    if not error < tolerance:
        raise SystemExit(f"that is more than {tolerance}")


def train_both(
    ours: Callable[[Batch], float], theirs: Callable[[Batch], float], batches: Iterable[Batch]
) -> None:
    print("step   Graven  PyTorch")
    losses = []
    for batch in batches:
        losses.append((ours(batch), theirs(batch)))
        print(f"{len(losses):4}  {losses[-1][0]:.5f}  {losses[-1][1]:.5f}")
    our_losses, their_losses = np.transpose(losses)
    report("losses", our_losses, their_losses, 1e-3)
