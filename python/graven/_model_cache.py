"""Compiled models, kept for each user. A damaged, full or read-only cache costs only time."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from . import _core

_MOST_BYTES = 4 << 30
_CHECKSUM_BYTES = 8


def _folder() -> Path | None:
    if "GRAVEN_CACHE" in os.environ:
        return Path(os.environ["GRAVEN_CACHE"], "models") if os.environ["GRAVEN_CACHE"] else None
    choices = Path(os.environ.get("XDG_CACHE_HOME", "")), Path(os.environ.get("HOME", ""), ".cache")
    return next((caches / "graven/models" for caches in choices if caches.is_absolute()), None)


def _checksum(content: bytes) -> bytes:
    return _core.checksum(content).to_bytes(_CHECKSUM_BYTES, "little")


def fetch(key: str) -> bytes | None:
    if (folder := _folder()) is None:
        return None
    try:
        with open(folder / key, "rb") as file:
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(folder / key)
    return content if checksum == _checksum(content) else None


def store(key: str, content: bytes) -> None:
    """Other processes see the entry whole, or not at all."""
    if (folder := _folder()) is None or len(content) + _CHECKSUM_BYTES > _MOST_BYTES:
        return
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=folder)
        try:
            with open(descriptor, "wb") as file:
                file.writelines([_checksum(content), content])
            os.replace(draft, folder / key)
        finally:
            Path(draft).unlink(missing_ok=True)
        _drop_least_recent(folder)


def _drop_least_recent(folder: Path) -> None:
    total = 0
    for entry in sorted(os.scandir(folder), key=lambda entry: -entry.stat().st_mtime_ns):
        total += entry.stat().st_size
        if total > _MOST_BYTES:
            os.unlink(entry)
