from collections.abc import Iterable, Mapping, Sequence

from . import _core
from ._graph import Graph
from ._values import Path, dense_array, encode_path


def compile(
    model: Path | Graph,
    output: Path,
    *,
    precision: str = "fp32",
    shapes: Mapping[str, Sequence[int]] | None = None,
    freeze: Mapping[str, object] | None = None,
    disable_passes: Iterable[str] = (),
    passes: bool = True,
) -> None:
    """Compiles an ONNX file or a Graph to a .gvn file. A failure leaves `output` as it was.

    `shapes` fixes the shapes of inputs of an ONNX model, and `freeze` turns inputs into constants.
    """
    _core.compile(
        model._graph if isinstance(model, Graph) else encode_path(model),
        encode_path(output),
        precision,
        {name: list(shape) for name, shape in (shapes or {}).items()},
        {name: dense_array(value, f"input '{name}'") for name, value in (freeze or {}).items()},
        list(disable_passes),
        passes,
    )
