"""Reads PyTorch checkpoints as NumPy arrays, without PyTorch and without building any other kind of object.

That includes the format from before PyTorch 1.6, which the published I3D and Places365 weights have.
"""

import collections
import math
import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes  # noqa: F401 (teaches NumPy the name "bfloat16")
import numpy as np

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_ELEMENT_TYPES = {
    "FloatStorage": "float32",
    "DoubleStorage": "float64",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "LongStorage": "int64",
    "IntStorage": "int32",
    "ByteStorage": "uint8",
    "BoolStorage": "bool",
}


class UnsafePickleError(pickle.UnpicklingError):
    """The file asks for a class or function that a state dict has no use for."""


class _Storage(NamedTuple):
    content: bytes | bytearray
    element_type: str
    start: int  # in elements


def load_checkpoint(path: Path) -> Any:
    """Reads what `torch.save` wrote, in either of its formats, with an array for each tensor."""
    with path.open("rb") as file:
        is_zip = file.read(4) == b"PK\x03\x04"
        file.seek(0)
        return _load_zip(file) if is_zip else _load_legacy(file, path.stat().st_size)


def _load_zip(file: IO[bytes]) -> Any:
    with zipfile.ZipFile(file) as archive:
        root = archive.namelist()[0].partition("/")[0]
        with archive.open(f"{root}/data.pkl") as pickled:
            return _Unpickler(pickled, lambda key, _type, _count: archive.read(f"{root}/data/{key}")).load()


def _load_legacy(file: IO[bytes], size: int) -> Any:
    """Five pickles, then each storage's length and bytes. The arrays are views that those bytes later fill."""
    storages: dict[str, bytearray] = {}
    unclaimed = size

    def reserve(key: str, element_type: str, count: int) -> bytearray:
        nonlocal unclaimed
        length = count * np.dtype(element_type).itemsize
        if (unclaimed := unclaimed - length) < 0:
            raise EOFError
        storages[key] = bytearray(length)
        return storages[key]

    magic, _version, _system, checkpoint, keys = (_Unpickler(file, reserve).load() for _ in range(5))
    if magic != _LEGACY_MAGIC or sorted(keys) != sorted(storages):
        raise pickle.UnpicklingError
    for key in keys:
        file.read(8)
        if file.readinto(storages[key]) != len(storages[key]):  # type: ignore[attr-defined]
            raise EOFError
    return checkpoint


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], fetch: Callable[[str, str, int], bytes | bytearray]) -> None:
        super().__init__(file, encoding="latin1")  # Places365 was saved by Python 2
        self._fetch = fetch
        self._contents: dict[str, bytes | bytearray] = {}

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict" | "Counter":
                return getattr(collections, name)
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda storage, offset, shape, strides, *_: _array(storage, offset, shape, strides)
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch" | "torch.cuda", _ if name in _ELEMENT_TYPES:
                return _ELEMENT_TYPES[name]
            case "torch", "Size":
                return tuple
        raise UnsafePickleError(f"{module}.{name}")

    def persistent_load(self, identity: Any) -> _Storage:
        _, element_type, key, _device, count, *view = identity
        if element_type not in _ELEMENT_TYPES.values():
            raise pickle.UnpicklingError
        if key not in self._contents:
            self._contents[key] = self._fetch(key, element_type, count)
        return _Storage(self._contents[key], element_type, view[0][1] if view and view[0] else 0)


def _array(storage: _Storage, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
    if not isinstance(storage, _Storage):
        raise pickle.UnpicklingError
    width = np.dtype(storage.element_type).itemsize
    if math.prod(shape) * width > len(storage.content):
        raise pickle.UnpicklingError
    # The constructor refuses a view that reaches outside the buffer.
    start = (storage.start + offset) * width
    steps = [stride * width for stride in strides]
    return np.ndarray(tuple(shape), storage.element_type, storage.content, start, steps)
