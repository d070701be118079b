"""Weights in several files, with the JSON index that Hugging Face's libraries write."""

from __future__ import annotations

import errno
import fnmatch
import json
import os
from pathlib import Path, PureWindowsPath
from typing import Any

from dualcast._base.errors import ArgumentError
from dualcast._modules.files import file_format
from dualcast._modules.files.tree_paths import leaves

_COPY_AGAIN = "copy or download the index and all of its shards again"


def weights_in(folder: str) -> str:
    """The one index in a folder, or else its one safetensors file."""
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    found = fnmatch.filter(names, "*.safetensors*.index*.json")
    if found:  # a model that was saved whole may lie beside an older one in shards
        found += [whole for name in found if (whole := name.split(".index")[0]) in names]
    else:
        found = fnmatch.filter(names, "*.safetensors")
    if not found:
        raise IsADirectoryError(errno.EISDIR, "no safetensors file or index in the folder", folder)
    if len(found) > 1 or fnmatch.fnmatch(found[0], "*[0-9]-of-*[0-9].safetensors"):
        raise ArgumentError(
            f"the folder {folder!r} does not hold one set of weights, but {found[:5]}",
            "give the name of the file to load; shards need their index",
        )
    return os.path.join(folder, found[0])


def is_index(path: str) -> bool:
    if not (path.lower().endswith(".json") and os.path.isfile(path)):
        return False
    with open(path, "rb") as file:  # a safetensors file starts with a small 64-bit length
        return file.read(8)[4:] != bytes(4)


def joined(index: str) -> dict[str, Any]:
    """The arrays of all shards."""
    homes = _weight_map(index)
    arrays: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for shard in dict.fromkeys(homes.values()):
        for place, node in leaves(file_format.read(os.path.join(os.path.dirname(index), shard))):
            key = place.name
            if homes.get(key, shard) != shard:
                continue
            if sources.setdefault(key, shard) != shard:
                raise ArgumentError(
                    f"{key!r} is in {sources[key]!r} and in {shard!r}, and not in {index!r}",
                    _COPY_AGAIN,
                )
            arrays[key] = node
    for key, shard in homes.items():
        if key not in arrays:
            raise ArgumentError(f"{index!r} puts {key!r} in {shard!r}, which lacks it", _COPY_AGAIN)
    return arrays


def _weight_map(index: str) -> dict[str, str]:
    """The name of the shard that holds each array."""
    try:
        contents = json.loads(Path(index).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"{index!r} is not JSON ({error!s:.200})", _COPY_AGAIN) from None
    homes = contents.get("weight_map") if isinstance(contents, dict) else None
    if not (isinstance(homes, dict) and all(isinstance(name, str) for name in homes.values())):
        raise ArgumentError(
            f"{index!r} is not an index of shards: it has no weight_map from keys to file names",
            "give the file named model.safetensors.index.json, or its folder",
        )
    for name in set(homes.values()):
        path = PureWindowsPath(name)  # which knows both separators
        if path.anchor or ".." in path.parts or "\0" in name:
            raise ArgumentError(
                f"{index!r} names the shard {name!r}, which is not in its folder",
                "keep the shards beside the index, and list them by name",
            )
    return homes
