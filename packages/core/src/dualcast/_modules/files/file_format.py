"""The file format: a tree as named tensors, and JSON in the metadata that puts them together.

Every version that was ever released must stay readable. docs/files.md is the specification, and
tests/core/modules/files/samples holds a file of each version.
"""

from __future__ import annotations

import collections
import copy
import enum
import functools
import json
import keyword
import math
import unicodedata
from typing import Any

import numpy as np

from dualcast._base.bytecode.versions import ANY_DICT
from dualcast._base.errors import ArgumentError, DTypeError, TracingError
from dualcast._base.types import PYTHON_NUMBERS
from dualcast._engine.boundary import is_array, is_numeric, lower
from dualcast._engine.levels import Tracer
from dualcast._engine.state.cells import State
from dualcast._engine.transfers import moved
from dualcast._modules.files import checksums, storage
from dualcast._modules.files.storage import DTYPES, Metadata, Tensors
from dualcast._modules.files.tree_paths import DEEPEST, ROOT, SavedModule, TreePath, leaves, parts
from dualcast._modules.module import Module

VERSION = 2
_VERSION_KEY, _TREE_KEY = "dualcast_format_version", "dualcast_tree"
_LITERALS = (type(None), bool, int, float, str)


def encode(tree: Any) -> tuple[Tensors, Metadata]:
    """The arrays of a tree on the host, and its metadata. Contiguous arrays are not copied."""
    encoder = _Encoder()
    text = json.dumps(encoder.node(tree, ROOT), separators=(",", ":"), allow_nan=False)
    # Hugging Face's loaders refuse metadata without "format", which tells them the weights' layout.
    return encoder.tensors, {"format": "pt", _VERSION_KEY: str(VERSION), _TREE_KEY: text}


class _Encoder:
    def __init__(self) -> None:
        self.tensors: Tensors = {}
        #: The cells of the module that is being written, each with the key that it is stored under.
        self._stored: dict[State, str] = {}

    def _cell(self, cell: State, place: TreePath) -> Any:
        """A tied array is stored once, since safetensors' ``load_model`` refuses a second name."""
        if not place.in_module:
            return self.node(cell.value, place)
        if cell in self._stored:
            return {"type": "tied", "key": self._stored[cell]}
        node = self.node(contents := cell.value, place)
        # An empty array has no memory, so PyTorch never counts it as shared.
        if is_numeric(contents) and self.tensors[node["key"]].size:
            self._stored[cell] = node["key"]
        return node

    def node(self, x: Any, place: TreePath) -> Any:
        if isinstance(x, State):
            return self._cell(x, place)
        if isinstance(x, Module):
            self._stored = {}
        children = parts(x, place)
        if children is not None:
            items = [self.node(*child) for child in children]
            keys = [where.path[-1] for _, where in children]
            return _container(x, place, keys) | {"items": items}
        if place.in_module and type(x) in PYTHON_NUMBERS:  # it is in the state_dict
            return self._tensor("number", x, place)
        if is_array(x) and not isinstance(x, str):
            return self._tensor("scalar" if isinstance(x, np.generic) else "array", x, place)
        return _literal(x, f"{place}")

    def _tensor(self, kind: str, x: Any, place: TreePath) -> dict[str, Any]:
        array, key = _on_host(x, place), self._free_key(place)
        node: dict[str, Any] = {"type": kind, "key": key}
        if array.dtype == np.complex128:  # which safetensors lacks
            array, node["pairs"] = array[..., None].view(np.float64), True
        self.tensors[key] = array
        return node

    def _free_key(self, place: TreePath) -> str:
        key = name = place.name.encode(errors="backslashreplace").decode() or "value"
        number = 1
        while key in self.tensors or key == "__metadata__":
            number += 1
            key = f"{name}~{number}"
        return key


def _container(x: Any, place: TreePath, keys: list[Any]) -> dict[str, Any]:
    if isinstance(x, Module):
        _require_distinct_keys(x)
        return {"type": "module", "keys": keys}
    if isinstance(x, ANY_DICT):
        return {"type": "dict", "keys": [_key(key, place) for key in keys]}
    if type(x) in (tuple, list):
        return {"type": type(x).__name__}
    if isinstance(x, tuple):
        return {"type": "namedtuple", "name": type(x).__name__, "keys": x._fields}  # type: ignore[attr-defined]
    return {"type": "dataclass", "name": type(x).__name__, "keys": keys}


def _require_distinct_keys(module: Module) -> None:
    cells = [name for name, _ in module._persistent()]
    for names in (cells, [place.name for place, _ in leaves(module)]):
        for name, count in collections.Counter(names).items():
            if count > 1:
                raise ArgumentError(
                    f"two entries of this {type(module).__name__} are both named {name!r}",
                    "use dict keys that have no dots, and that differ as strings",
                )


def _key(key: Any, place: TreePath) -> Any:
    if type(key) is tuple:
        return {"type": "tuple", "items": [_key(item, place) for item in key]}
    if isinstance(key, str) and not isinstance(key, enum.Enum):  # as in a gradient's dict
        return str(key)
    return _literal(key.item() if isinstance(key, np.generic) else key, f"a key of {place}")


def _literal(x: Any, what: str) -> Any:
    if type(x) is int and abs(x) > 1 << 53:  # beyond what every JSON reader keeps
        return {"type": "int", "value": hex(x)}
    if type(x) is float and not math.isfinite(x):
        return {"type": "float", "value": repr(x)}
    if type(x) is complex:
        return {"type": "complex", "items": [_literal(x.real, what), _literal(x.imag, what)]}
    if type(x) in (*_LITERALS, np.str_):
        return x
    raise DTypeError(
        f"cannot save {what}, which is a {type(x).__name__}",
        "save x.to_numpy()"
        if hasattr(type(x), "to_numpy")
        else "keep arrays, numbers, strings, None, cells and modules, in tuples, lists, dicts and "
        "dataclasses; of a NumPy generator, save rng.bit_generator.state",
    )


def _on_host(x: Any, place: TreePath) -> np.ndarray[Any, Any]:
    if not isinstance(x, np.ndarray | np.generic | complex):
        x = lower(x)
        if isinstance(x, Tracer):
            raise TracingError(f"cannot save {place}, which is traced", "save plain arrays")
        x = moved(x, "numpy")
    dtype = np.asarray(x).dtype.newbyteorder("=")
    if hasattr(x, "mask") or dtype not in (*DTYPES.values(), np.complex128):
        raise DTypeError(
            f"cannot save {place}, which is a {type(x).__name__} of dtype {dtype}",
            "save x.filled(...), and x.mask beside it"
            if hasattr(x, "mask")
            else "convert it to a plain array of booleans, or of numbers up to 64 bits wide",
        )
    # safetensors writes the raw memory and ignores strides.
    return np.asarray(x, dtype, order="C")


def _has_checksum(path: str, metadata: Metadata) -> bool:
    """Whether a file must match a checksum. Raises if its version is unknown."""
    found = metadata.get(_VERSION_KEY)
    if found not in (None, *map(str, range(1, VERSION + 1))):
        raise ArgumentError(
            f"{path!r} is in format version {found!s:.20}, and the newest that this dualcast "
            f"reads is {VERSION}",
            "upgrade dualcast to load a file from a newer one",
        )
    return found is not None and (found != "1" or checksums.KEY in metadata)


def read(path: str) -> Any:
    """The tree in one file, with each module as a :class:`SavedModule`."""
    tensors, metadata = storage.read(path, _has_checksum)
    if _VERSION_KEY not in metadata and _TREE_KEY not in metadata:
        return tensors
    try:
        _require(_VERSION_KEY in metadata and _TREE_KEY in metadata, "half of it is missing")
        tree = _decoded(json.loads(metadata[_TREE_KEY]), tensors, {}, 0)
        _require(not tensors, f"the keys {list(tensors)[:5]} are unexpected")
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        raise ArgumentError(
            f"{path!r} does not agree with the tree in its metadata: {error!s:.200}",
            "save it again; a program that adds or removes tensors must also drop the metadata "
            f"{_VERSION_KEY} and {_TREE_KEY}",
        ) from None
    return tree


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def _decoded(node: Any, tensors: Tensors, taken: dict[str, Any], depth: int) -> Any:
    """A part of the tree. Its arrays move from ``tensors`` to ``taken``."""
    _require(depth <= 2 * DEEPEST, "it is nested too deeply")
    if type(node) in _LITERALS:
        return node
    kind = node["type"]
    if kind in ("array", "scalar", "number"):
        return taken.setdefault(node["key"], _tensor(node, tensors))
    if kind == "tied":
        return copy.copy(taken[node["key"]])  # the model that it is loaded into may not tie them
    if kind in ("int", "float"):
        return int(node["value"], 16) if kind == "int" else float(node["value"])
    _require(type(node["items"]) is list, "items are not a list")
    items = [_decoded(item, tensors, taken, depth + 1) for item in node["items"]]
    if kind in ("list", "tuple", "complex"):
        return items if kind == "list" else tuple(items) if kind == "tuple" else complex(*items)
    _require(kind in ("dict", "dataclass", "namedtuple", "module"), f"{kind!r} is not a type")
    keys = [_decoded(key, {}, {}, depth + 1) for key in node["keys"]]
    named = dict(zip(keys, items, strict=True))
    _require(len(named) == len(items), "a key is repeated")
    if kind == "namedtuple":
        return _namedtuple(node["name"], tuple(named))(*items)
    return SavedModule(named) if kind == "module" else named


def _tensor(node: dict[str, Any], tensors: Tensors) -> Any:
    key = node["key"]
    _require(key in tensors, f"the key {key!r} is missing")
    array = tensors.pop(key)
    if node.get("pairs"):
        _require((array.dtype, array.shape[-1:]) == (np.float64, (2,)), f"{key!r} is not pairs")
        array = array.view(np.complex128)[..., 0]
    if node["type"] == "array":
        return array
    _require(not array.ndim, f"{key!r} has shape {array.shape}, not ()")
    return array.item() if node["type"] == "number" else array[()]


@functools.lru_cache(maxsize=256)
def _namedtuple(name: str, fields: tuple[str, ...]) -> Any:
    """A class with the saved one's name and fields. Nothing that a file names is imported."""
    # The fields become source code, in which Python would normalise Unicode names (NFKC).
    usable = [field if unicodedata.is_normalized("NFKC", field) else "" for field in fields]
    is_name = str.isidentifier(name) and not keyword.iskeyword(name)
    return collections.namedtuple(name if is_name else "Saved", usable, rename=True)
