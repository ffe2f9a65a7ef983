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


def fingerprint(weight: Any) -> tuple[int, int]:
    storage = weight.untyped_storage()
    # A storage that cannot be resized shares its memory with NumPy, a file or another process.
    is_private = storage.resizable() and not (storage.device.type == "cpu" and storage.is_shared())
    checksum = _known.get(storage) if is_private and torch._C._is_cow_tensor(weight) else None
    if checksum is None:
        all_bytes = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        if not is_private:
            return _core.checksum(to_numpy(weight).reshape(-1).view("uint8")), 0
        checksum = _known[storage] = _core.checksum(to_numpy(all_bytes))
        all_bytes._lazy_clone()
    return checksum, weight.storage_offset()
