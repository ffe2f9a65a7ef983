"""An ONNX model, compiled once for each user."""

import hashlib
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from . import _core, _model_cache
from ._compile import compile
from ._core import Error
from ._editing import read
from ._values import as_file, encode_path

Shapes = tuple[tuple[str, tuple[int, ...]], ...]  # The items of `compile`'s option.


def _digest(source: bytes | Path) -> str:
    if isinstance(source, bytes):
        return hashlib.sha256(source).hexdigest()
    digest = hashlib.sha256()
    try:
        with open(source, "rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError as error:
        raise Error(f"cannot read '{source}': {error.strerror}") from error
    return digest.hexdigest()


def _is_there(source: bytes | Path, name: str, digest: str) -> bool:
    """Whether the model has external data of this name and content."""
    return (
        isinstance(source, Path)
        and (source.parent / name).is_file()
        and _digest(source.parent / name) == digest
    )


def cached_or_compiled(source: bytes | Path, shapes: Shapes = ()) -> tuple[dict[str, Any], bytes | None]:
    """The signature and the .gvn file, which is None while an input has no rank.

    An entry of the cache is a line of JSON, then that file.
    """
    started, compiler, content = time.time_ns(), os.stat(_core.__file__), _digest(source)
    key = _digest(f"{_core.version} {compiler.st_size} {compiler.st_mtime_ns} {content} {shapes!a}".encode())
    if (entry := _model_cache.fetch(key)) is not None:
        line, _, compiled = entry.partition(b"\n")
        signature = json.loads(line)
        if all(_is_there(source, name, digest) for name, digest in signature["external_data"].items()):
            return signature, compiled

    with as_file(source) as path, tempfile.TemporaryDirectory() as scratch:
        try:
            signature = json.loads(_core.onnx_signature(encode_path(path))) | {"digest": content}
        except Error:
            read(path)  # Its refusal says what kind of file this is.
            raise
        if not shapes and any(port["type"] and port["shape"] is None for port in signature["inputs"]):
            return signature | {"external_data": {}}, None
        graph = read(path, shapes=dict(shapes))
        compile(graph, Path(scratch, "model.gvn"))
        compiled = Path(scratch, "model.gvn").read_bytes()
        files = {Path(os.fsdecode(file)) for file in graph._files_read} if isinstance(source, Path) else set()
        folder = Path(path).parent
    signature["external_data"] = {
        str(file.relative_to(folder)): _digest(file) for file in files if file != source
    }
    # A file that has changed meanwhile may not be the one that was compiled.
    if all(max(file.stat().st_ctime_ns, file.lstat().st_ctime_ns) < started for file in files):
        _model_cache.store(key, json.dumps(signature).encode() + b"\n" + compiled)
    return signature, compiled
