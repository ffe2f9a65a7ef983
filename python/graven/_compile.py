import os
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from . import _core
from ._editing import is_from_pytorch, read
from ._graph import Graph
from ._values import Path, dense_array, encode_path, is_in_memory, names_in, shape_of, whole_number


def _named_arrays(sample: object) -> dict[str, Any]:
    named = sample if isinstance(sample, Mapping) else {"": sample}
    return {name: dense_array(value, "a calibration sample") for name, value in named.items()}


def _samples(given: Path | Iterable[object] | None) -> bytes | list[dict[str, Any]] | None:
    if isinstance(given, str | os.PathLike):
        return encode_path(given)
    if isinstance(given, Mapping):
        raise _core.Error("calibrate takes a folder, or samples in a list; this is one dict")
    return None if given is None else [_named_arrays(sample) for sample in given]


def _source(model: Path | Graph | Mapping[str, Path | Graph]) -> tuple[Any, list[Graph]]:
    """As the extension takes it, and the graphs in it."""
    if isinstance(model, Graph):
        graph = model._to_compile()
        return (graph, model._own_tensors() if graph is model._graph else {}), [model]
    if not isinstance(model, Mapping):
        return encode_path(model), []
    if not all(isinstance(name, str) for name in model):
        raise TypeError("entry points are a dict from names to graphs or files")
    graphs = {name: each if isinstance(each, Graph) else read(each) for name, each in model.items()}
    # A parameter that one entry point trains stays a state in all of them.
    trained = {name for graph in graphs.values() for name in _core.states_of(graph._to_compile())}
    return {name: graph._to_compile(trained) for name, graph in graphs.items()}, list(graphs.values())


def compile(
    model: Path | Graph | Mapping[str, Path | Graph] | Any,
    output: Path,
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    precision: str = "fp32",
    shapes: Mapping[str, Sequence[int] | int] | None = None,
    freeze: Mapping[str, object] | None = None,
    disable_passes: Iterable[str] = (),
    passes: bool = True,
    calibrate: Path | Iterable[object] | None = None,
    percentile: float = 100,
    weights: str | None = None,
    block_size: int | None = None,
    activations: str | None = None,
    keep_float: Iterable[str] = (),
    metadata: Mapping[str, str] | None = None,
    stateful: bool = False,
    state: Mapping[str, str] | None = None,
    last_position: Iterable[str] = (),
) -> dict[str, float]:
    """Compiles an ONNX file, a Graph or a PyTorch model to a .gvn file. A failure leaves `output` as it was.

    A model in memory, `example_inputs` and `dynamic_shapes` are as `read` takes them.

    Several files or graphs by name become the entry points of the file.

    `output` must not be one of the files that the model or its samples are read from.

    `shapes` fixes inputs or named extents of an imported model, and `freeze` turns inputs into constants.
    `metadata` is stored beside that of the ONNX model, which it overrides.

    With `stateful`, a decoder's past and present become a cache that each context keeps. `state` names
    further inputs to keep, each with the output that holds its next value. The outputs in `last_position`
    give only that.

    For the precisions "int8" and "fp16", `calibrate` is a folder of .npy files, or samples that are each an
    array or a dict by input. The result gives the relative error of each node in int8, the largest first.

    `weights` stores the weights as "int8", "int4" or "fp16", with a scale for each `block_size` integers. The
    result then gives the relative error of each node's weight. `activations="int8"` lets products with such
    integers round their input, which is faster, and "fp32" forbids that to a model that allows it.
    """
    if is_from_pytorch(model, example_inputs, dynamic_shapes) or is_in_memory(model):
        model = read(
            model, example_inputs=example_inputs, dynamic_shapes=dynamic_shapes, shapes=shapes, freeze=freeze
        )
        shapes = freeze = None
    source, graphs = _source(model)
    return _core.compile(
        source,
        [file for graph in graphs for file in graph._files_read],
        encode_path(output),
        precision,
        {name: shape_of(name, shape) for name, shape in (shapes or {}).items()},
        {name: dense_array(value, f"input '{name}'") for name, value in (freeze or {}).items()},
        names_in(disable_passes),
        passes,
        (_samples(calibrate), float(percentile), names_in(keep_float)),
        (weights, None if block_size is None else whole_number(block_size, "block_size"), activations),
        dict(ChainMap(dict(metadata or {}), *(graph.metadata for graph in graphs))),
        (bool(stateful), dict(state or {}), names_in(last_position)),
    )


def link(entry_points: Mapping[str, Path], output: Path) -> None:
    """Joins .gvn files as the entry points of one, of which the first is the default.

    Equal weights are stored once, and states of the same name become one.
    """
    _core.link(list(entry_points), [encode_path(path) for path in entry_points.values()], encode_path(output))
