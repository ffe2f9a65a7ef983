"""Names for the inputs and outputs of a program, from the structures that hold them."""

import re
from collections.abc import Sequence
from typing import Any

Path = tuple[Any, ...]  # Keys and positions.


def _children(spec: Any) -> Sequence[Any]:
    return list(spec.children() if hasattr(spec, "children") else spec.children_specs)


def _keys(spec: Any) -> Sequence[Any]:
    """The keys of a dict, or the fields of a named tuple, a dataclass or a ModelOutput. Else positions."""
    keys, size = getattr(spec.context, "_fields", spec.context), len(_children(spec))
    if isinstance(keys, list | tuple) and len(keys) == 2 and all(isinstance(each, list) for each in keys):
        keys = keys[0]  # A dataclass lists the fields that are None apart.
    return keys if isinstance(keys, list | tuple) and len(keys) == size else range(size)


def _paths(spec: Any) -> list[Path]:
    if spec.is_leaf():
        return [()]
    branches = zip(_keys(spec), _children(spec), strict=True)
    return [(key, *path) for key, child in branches for path in _paths(child)]


def input_paths(program: Any) -> list[Path]:
    """For each input of the caller's. A path starts with the name of an argument of `forward`."""
    positional, keywords = _children(program.call_spec.in_spec)
    names = program.module_call_graph[0].signature.forward_arg_names or []
    paths = [
        (names[first] if first < len(names) else f"input_{first}", *rest)
        for first, *rest in _paths(positional)
    ]
    return paths + _paths(keywords)


def output_paths(program: Any) -> list[Path]:
    paths = _paths(program.call_spec.out_spec)
    return [path if path and isinstance(path[0], str) else ("output", *path) for path in paths]


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def spellings_in_guards(path: Path, position: int) -> list[str]:
    """A field may be read as an item or as an attribute. A strict export goes by the input's position."""
    spellings = [f"L[{path[0]!r}]"]
    for key in path[1:]:
        spellings = [start + end for start in spellings for end in (f"[{key!r}]", f".{key}")]
    return [*spellings, spelling_by_position(position)]


def spelling_by_position(position: int) -> str:
    return f"L['flat_args'][{position}]"


def guards_of(program: Any) -> list[str]:
    """An item of *args or **kwargs goes by the argument that the program has made of it."""
    arguments = {path[0] for path in input_paths(program)}

    def respell(item: re.Match[str]) -> str:
        container, position, keyword = item.groups()
        name = keyword or f"{container}_{position}"
        return f"L[{name!r}]" if container not in arguments and name in arguments else item[0]

    return [re.sub(r"L\['(\w+)'\]\[(?:(\d+)|'([^']+)')\]", respell, guard) for guard in program._guards_code]


def _calls(node: Any) -> list[str]:
    """The paths of the modules that made it, the outermost first. Later calls end in "@1", "@2" and so on."""
    stack = node.meta.get("nn_module_stack", {})
    return [path + "".join(key.partition("@")[1:]) for key, (path, _) in stack.items() if path]


def node_name(node: Any) -> str:
    """Such as "layer1.0.conv1/convolution_1"."""
    return "/".join([*_calls(node)[-1:], node.name])


def tensor_names(nodes: Sequence[Any]) -> dict[str, Any]:
    """Each of these nodes by its own name. What leaves a module also goes by its path: "fc", or "lstm:0"."""
    leaving: dict[str, list[Any]] = {}
    for node in nodes:
        for call in _calls(node):
            if any(user.op == "output" or (user.users and call not in _calls(user)) for user in node.users):
                leaving.setdefault(call, []).append(node)
    names = {node_name(node): node for node in nodes}
    for call, results in leaving.items():
        names |= {
            call if len(results) == 1 else f"{call}:{place}": node for place, node in enumerate(results)
        }
    return names
