"""Runs a module so that nothing comes of it but its results. Its code may change weights, print or crash."""

import faulthandler
import io
import os
import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._subclasses.fake_tensor import is_fake
from torch.utils import _pytree as pytree

from .._tracing import attributes_restored


class Effects(NamedTuple):
    results: list[Any]
    inputs: list[Any]  # As the run left them.
    buffers: dict[str, Any]  # Likewise.


def gpus_of(module: Any, arguments: Any) -> list[Any]:
    values = pytree.tree_leaves((arguments, [vars(part) for part in module.modules()]))
    return list({x.device for x in values if isinstance(x, torch.Tensor) and x.is_cuda})


def effects_of(module: Any, arguments: Any, weights: dict[str, Any], gpus: list[Any]) -> Effects | None:
    """With these weights in place of the module's. None if the run fails."""
    run = partial(_run, module, arguments, weights, gpus)
    if not gpus:
        return _in_child_process(run)
    with suppress(Exception):  # A child process could not use the GPU.
        return run()
    return None


@contextmanager
def undisturbing(gpus: list[Any]) -> Iterator[None]:
    """Hides what is printed. Random numbers are the same each time, and the caller's stay as they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        random.seed(0)
        np.random.seed(0)
        with torch.random.fork_rng(gpus), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _run(module: Any, arguments: Any, weights: dict[str, Any], gpus: list[Any]) -> Effects | None:
    # Weights in shared memory or on a GPU are all that a child process does not get a copy of.
    shared = {name: x for name, x in module.named_parameters() if not x.is_meta and x.is_shared()}
    own_names = dict(module.named_parameters(remove_duplicate=False)).keys()
    state = (
        shared | dict(module.named_buffers()) | {name: weights[name] for name in weights.keys() & own_names}
    )
    with (
        torch.no_grad(),
        attributes_restored(module),
        undisturbing(gpus),
        torch.compiler.set_stance("force_eager"),
    ):
        state, (args, kwargs) = pytree.tree_map_only(torch.Tensor, torch.clone, (state, arguments))
        results = torch.func.functional_call(module, state, args, kwargs)
    buffers = {name: state[name] for name, x in module.named_buffers() if not x.is_meta}
    effects = Effects(_tensors_in(results), _tensors_in((args, kwargs)), buffers)
    # Tracing may have left a tensor without values in a cache outside the module.
    return None if any(map(is_fake, pytree.tree_leaves(effects))) else effects


def _tensors_in(values: Any) -> list[Any]:
    leaves = pytree.tree_leaves(values)
    return [torch.as_tensor(x).detach() for x in leaves if isinstance(x, torch.Tensor | int | float)]


def _in_child_process(run: Callable[[], Effects | None]) -> Effects | None:
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            faulthandler.disable()
            torch.set_num_threads(1)  # The parent's threads are not here.
            with os.fdopen(writer, "wb") as pipe:
                pipe.write(pickle.dumps(run()))
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        pickled = pipe.read()
    return pickle.loads(pickled) if os.waitpid(child, 0)[1] == 0 else None
