"""Tells whether a weight has changed, mostly without reading it.

A tensor's version counter misses writes through `.data`. So its storage is marked as copy-on-write, with no
second owner. The first write then copies nothing, and only clears the mark.
"""

from typing import Any
from weakref import WeakKeyDictionary

import torch

from .. import _core
from ._tensors import to_numpy

_known: WeakKeyDictionary[Any, int] = WeakKeyDictionary()  # By storage, as of its marking.


def is_watchable(weight: Any) -> bool:
    """Others share their memory with NumPy, a file or another process, and must be read every time."""
    storage = weight.untyped_storage()
    return bool(storage.resizable()) and not (storage.device.type == "cpu" and storage.is_shared())


def fingerprint(weight: Any) -> tuple[int, int]:
    if not is_watchable(weight):
        return _core.checksum(to_numpy(weight).reshape(-1).view("uint8")), 0
    storage = weight.untyped_storage()
    if storage not in _known or not torch._C._is_cow_tensor(weight):
        all_bytes = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        _known[storage] = _core.checksum(to_numpy(all_bytes))
        all_bytes._lazy_clone()
    return _known[storage], weight.storage_offset()
