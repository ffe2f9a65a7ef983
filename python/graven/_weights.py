"""The weights of a training step, out and in."""

import os
import secrets
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._core import Error
from ._model import Model
from ._values import Path, encode_path, numpy_dtype


def _safetensors() -> Any:
    try:
        import safetensors.numpy
    except ImportError as error:
        raise Error("files of weights need the package safetensors") from error
    return safetensors


def weights(model: Model) -> dict[str, NDArray[Any]]:
    """The trained parameters and the running statistics by name: the states without the optimizer's own."""
    return {name: value for name, value in model.state().items() if not _core.belongs_to_optimizer(name)}


def save_weights(source: Model | Mapping[str, NDArray[Any]], path: Path) -> None:
    """Writes a model's `weights`, or any arrays, as a safetensors file. A failure leaves `path` as it was."""
    target = os.path.realpath(encode_path(path))
    if isinstance(source, Model):
        if os.path.exists(target) and any(
            os.path.exists(file) and os.path.samefile(file, target) for file in source._files_read
        ):
            raise Error(f"'{path}' is the file that the model was loaded from")
        source = weights(source)
    arrays = {name: np.asarray(value, order="C") for name, value in source.items()}
    contents = _safetensors().numpy.save(arrays, metadata={"format": "pt"})  # transformers asks for that key.
    temporary = target + f".{secrets.token_hex(8)}.tmp".encode()
    try:
        with open(temporary, "xb") as file:
            file.write(contents)
        os.replace(temporary, target)
    finally:
        with suppress(FileNotFoundError):
            os.remove(temporary)


def load_weights(model: Model, path: Path, *, strict: bool = True) -> None:
    """Sets the model's states from a safetensors file.

    The file must have exactly the model's `weights`. Without `strict`, it sets those that both have.
    """
    safetensors = _safetensors()
    with suppress(Error):
        numpy_dtype("bfloat16")  # NumPy then knows it, in case the file has it.
    try:
        stored = safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise Error(f"'{path}' is not a safetensors file: {error}") from error
    states = {port.name: port for port in model.states}
    unknown = sorted(stored.keys() - states.keys())
    missing = sorted(name for name in states.keys() - stored.keys() if not _core.belongs_to_optimizer(name))
    if len(unknown) == len(stored):
        raise Error(f"'{path}' has none of the model's weights, such as {missing[:3]}; it has {unknown[:3]}")
    if strict and missing:
        raise Error(f"'{path}' lacks {len(missing)} of the model's weights, such as {missing[:3]}")
    if strict and unknown:
        raise Error(
            f"'{path}' has {len(unknown)} weights that are no states of the model, such as {unknown[:3]}"
        )
    # Checkpoints are often stored in narrower floats.
    model.set_state(
        {
            name: value.astype(states[name].dtype) if states[name].dtype.kind == "f" else value
            for name, value in stored.items()
            if name in states
        }
    )
