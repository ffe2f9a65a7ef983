import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from . import _core
from ._graph import Graph
from ._values import Path, dense_array, encode_path, names_in, whole_number


def _named_arrays(sample: object) -> dict[str, Any]:
    named = sample if isinstance(sample, Mapping) else {"": sample}
    return {name: dense_array(value, "a calibration sample") for name, value in named.items()}


def _samples(given: Path | Iterable[object] | None) -> bytes | list[dict[str, Any]] | None:
    if isinstance(given, str | os.PathLike):
        return encode_path(given)
    if isinstance(given, Mapping):
        raise _core.Error("calibrate takes a folder, or samples in a list; this is one dict")
    return None if given is None else [_named_arrays(sample) for sample in given]


def _shape(name: str, given: Iterable[int] | int) -> list[int]:
    extents = given if isinstance(given, Iterable) else [given]
    return [whole_number(extent, f"an extent of '{name}'") for extent in extents]


def compile(
    model: Path | Graph,
    output: Path,
    *,
    precision: str = "fp32",
    shapes: Mapping[str, Sequence[int] | int] | None = None,
    freeze: Mapping[str, object] | None = None,
    disable_passes: Iterable[str] = (),
    passes: bool = True,
    calibrate: Path | Iterable[object] | None = None,
    percentile: float = 100,
    keep_float: Iterable[str] = (),
    metadata: Mapping[str, str] | None = None,
) -> dict[str, float]:
    """Compiles an ONNX file or a Graph to a .gvn file. A failure leaves `output` as it was.

    `output` must not be one of the files that the model or its samples are read from.

    `shapes` fixes inputs or named extents of an ONNX model, and `freeze` turns inputs into constants.
    `metadata` is stored beside that of the ONNX model, which it overrides.

    For the precision "int8", `calibrate` is a folder of .npy files, or samples that are each an array or a
    dict by input. The result gives the relative error of each node that was calibrated, the largest first.
    """
    return _core.compile(
        model._graph if isinstance(model, Graph) else encode_path(model),
        model._files_read if isinstance(model, Graph) else [],
        encode_path(output),
        precision,
        {name: _shape(name, shape) for name, shape in (shapes or {}).items()},
        {name: dense_array(value, f"input '{name}'") for name, value in (freeze or {}).items()},
        names_in(disable_passes),
        passes,
        (_samples(calibrate), float(percentile), names_in(keep_float)),
        dict(metadata or {}),
    )


def link(entry_points: Mapping[str, Path], output: Path) -> None:
    """Joins .gvn files as the entry points of one, of which the first is the default.

    Equal weights are stored once, and states of the same name become one.
    """
    _core.link(list(entry_points), [encode_path(path) for path in entry_points.values()], encode_path(output))
