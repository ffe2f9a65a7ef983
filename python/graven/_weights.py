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
from ._values import Path, encode_path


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
