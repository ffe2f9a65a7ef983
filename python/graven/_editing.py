"""Reading a model as a Graph, and passes that are written in Python."""

import importlib.util
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from . import _core
from ._core import Error
from ._graph import Extent, Graph, Node, Var, variables_in
from ._values import Path, as_file, dense_array, encode_path, names_in, shape_of


def is_from_pytorch(model: object, example_inputs: object, dynamic_shapes: object) -> bool:
    """It does not import PyTorch to find out."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(model, torch.nn.Module):
        return True
    if example_inputs is not None or dynamic_shapes is not None:
        raise Error("example_inputs and dynamic_shapes are for a PyTorch module")
    if isinstance(model, str | os.PathLike) and os.fspath(model).endswith(".pt2"):
        if importlib.util.find_spec("torch") is None:
            raise Error(f"'{model}' is a PyTorch program, which needs the package torch")
        return True
    return torch is not None and isinstance(model, torch.export.ExportedProgram)


def read(
    model: Path | Any,
    *,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
    training: bool | None = False,
    outputs: str | Iterable[str] = (),
    trainable: str | Iterable[str] = (),
    shapes: Mapping[str, Sequence[int] | int] | None = None,
    freeze: Mapping[str, object] | None = None,
    entry_point: str | None = None,
) -> Graph:
    """An ONNX file or a PyTorch model before any pass, or a .gvn file as it was compiled.

    A file may also be given as its bytes, or as a ModelProto.

    `outputs` cuts it at these tensors; what follows them need not be supported. Weights are constants, except
    that those whose names match a pattern of `trainable`, such as "layer4.*", become `parameters`.
    `shapes` and `freeze` are those of `compile`.

    From PyTorch it takes an ExportedProgram, a .pt2 file or a module. A module is traced on `example_inputs`:
    a tensor, a tuple of arguments or a dict of keywords. `dynamic_shapes` is that of torch.export, and may
    also name an extent by a string. With `training`, its dropout and BatchNorm act as in training, and with
    None each submodule keeps its mode. The graph's constants share the memory of the module's weights.
    """
    patterns = names_in(trainable)
    fixed = {name: shape_of(name, shape) for name, shape in (shapes or {}).items()}
    if is_from_pytorch(model, example_inputs, dynamic_shapes):
        if entry_point is not None:
            raise Error("only a .gvn file has entry points")
        importer = importlib.import_module("graven.pytorch._program")
        program = importer.exported(model, example_inputs, dynamic_shapes, training)
        imported: Graph = importer.to_graph(program, names_in(outputs), patterns, fixed, freeze or {})
        return imported
    if training:
        raise Error("only a PyTorch module can be put into training mode")
    with as_file(model) as path:
        core, tensors, metadata, files = _core.read(
            encode_path(path),
            fixed,
            {name: dense_array(value, f"input '{name}'") for name, value in (freeze or {}).items()},
            names_in(outputs),
            patterns,
            entry_point,
        )
    graph = Graph()._derived(core, tensors)
    graph.metadata, graph._files_read = metadata, files
    if patterns:
        # The others are running statistics.
        updated = {node.inputs[1].node.source_names[0] for node in graph.nodes if node.operator == "Update"}
        graph._parameters = graph.states.keys() - updated
    return graph


def read_program_file(
    path: bytes, outputs: list[str], shapes: dict[str, list[int]], freeze: dict[str, object]
) -> tuple[_core.Graph, dict[str, _core.Var]]:
    """The command line calls this for a .pt2 file."""
    graph = read(os.fsdecode(path), outputs=outputs, shapes=shapes, freeze=freeze)
    return graph._graph, graph._own_tensors()


class Rewriter:
    """What a rule builds with. `graph` is the new graph; the methods take variables of the old one."""

    def __init__(self, old: Graph, new: Graph, rewriter: _core.Rewriter) -> None:
        self.graph = new
        self._old = old
        self._rewriter: _core.Rewriter | None = rewriter

    @property
    def _open(self) -> _core.Rewriter:
        if self._rewriter is None:
            raise Error("a rewriter serves only the call of the rule that it was given to")
        return self._rewriter

    def __getitem__(self, old: Var) -> Var:
        """The new variable that stands for one whose node has been visited."""
        return Var(self.graph, self._open.replacement_of(old._own), bodies=())

    def use_count(self, old: Var) -> int:
        """How often it is read. Being an output counts as a use."""
        return self._open.use_count(old._own)

    def readers(self, old: Var) -> list[Node]:
        """Once for each use."""
        return [Node(self._old, node) for node in self._open.readers(old._own)]

    def copy(
        self, node: Node, inputs: Iterable[Var], *, dims: Iterable[Extent] | None = None, **param: Any
    ) -> Any:
        """The node on new inputs, with any of its fields changed. Gives a Var, or a list of them."""
        fields = node.param | param if param else None
        copies = node._node.copy(self.graph._here, [each._var for each in variables_in(inputs)], fields, dims)
        results = [Var(self.graph, var) for var in copies]
        return results[0] if len(results) == 1 else results


Rule = Callable[[Rewriter, Node, list[Var]], Var | Sequence[Var] | None]


def _checked(result: object, node: Node, graph: Graph) -> list[_core.Var]:
    if result is None:
        return []
    results: list[Any] = list(result) if isinstance(result, list | tuple) else [result]
    for each in results:
        if not isinstance(each, Var):
            raise Error(f"the rule gave {type(each).__name__} for '{node.name}', not a variable or None")
        if each.graph is not graph:
            raise Error(f"the rule gave a variable of another graph for '{node.name}'; build on `inputs`")
    return [each._var for each in results]


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """A new graph, for which `rule(rewriter, node, inputs)` has seen each node, also in branches and loops.

    `node` belongs to the old graph and `inputs` to the new one. The rule returns what takes the place of the
    node's outputs, in the same shapes and dtypes, or None to keep the node. What it builds inherits the
    node's names and policy.
    """
    if not graph.outputs:
        raise Error("the graph has no outputs, so a rewrite would drop its nodes")
    # By new graph: the old one, and the wrapper of the new. Each body has a pair of its own.
    pairs: dict[_core.Graph, tuple[Graph, Graph]] = {}
    old_graphs = _with_bodies(graph)

    def visit(core: _core.Rewriter, core_node: _core.Node, inputs: list[_core.Var]) -> list[_core.Var]:
        target = core.graph()
        if target not in pairs:
            pairs[target] = old_graphs[core_node.graph()], graph._derived(target)
        old, new = pairs[target]
        rewriter, node = Rewriter(old, new, core), Node(old, core_node)
        try:
            return _checked(rule(rewriter, node, [Var(new, each) for each in inputs]), node, new)
        finally:
            rewriter._rewriter = None

    target, tensors = _core.rewrite(graph._graph, graph._own_tensors(), visit)
    new = pairs[target][1] if target in pairs else graph._derived(target)
    new.tensors = new._named(tensors) | new.tensors
    new._parameters |= graph._parameters & new.states.keys()
    return new


def _with_bodies(graph: Graph) -> dict[_core.Graph, Graph]:
    graphs = {graph._graph: graph}
    for node in graph.nodes:
        for body in node.bodies:
            graphs |= _with_bodies(body)
    return graphs
