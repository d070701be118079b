"""Named arrays to and from a safetensors file."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from dualcast._base.errors import ArgumentError, DTypeError
from dualcast._modules.files import checksums
from dualcast._modules.files.atomic_writes import regular_file, replacing

Tensors: TypeAlias = dict[str, np.ndarray[Any, Any]]
Metadata: TypeAlias = dict[str, str]

DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(np.bool_),
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "C64": np.dtype(np.complex64),
}
_STORED_AS = DTYPES | {"BF16": DTYPES["U16"], "BOOL": DTYPES["U8"]}


def write(path: str, tensors: Tensors, metadata: Metadata) -> None:
    """Write C-contiguous arrays, so that ``path`` is always the old file or the whole new one."""
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    with replacing(path) as draft:
        try:
            save_file(tensors, draft, metadata | {checksums.KEY: checksums.BLANK})
        except SafetensorError as error:
            code = re.search(r"(?:os error|code:) (\d+)", str(error))
            if code:
                raise OSError(int(code[1]), os.strerror(int(code[1])), path) from None
            raise ArgumentError(
                f"cannot save this tree to {path!r}: {error}",
                "keep long lists of numbers as arrays: the header may take up to 100 MB",
            ) from None
        with open(draft, "rb+") as file:
            checksums.fill_in(file, *_header(file))


def read(path: str, has_checksum: Callable[[str, Metadata], bool]) -> tuple[Tensors, Metadata]:
    """New, writable arrays and the metadata.

    Args:
        has_checksum: whether to verify the file. It may raise, before any array is read.
    """
    from safetensors import SafetensorError, safe_open

    regular_file(path)
    # safetensors checks the header against the file. It cannot give NumPy bfloat16, so the arrays
    # are read here, all through one handle, in case another process is saving to the same name.
    with open(path, "rb") as file:
        try:
            with safe_open(path, "np"):
                entries, metadata = _header(file)
        except (SafetensorError, ValueError) as error:
            raise _unreadable(path, file, str(error)) from None
        checksum = checksums.Checksum(entries, metadata) if has_checksum(path, metadata) else None
        start = file.tell()
        tensors = {k: _tensor(path, file, start, k, entries[k], checksum) for k in sorted(entries)}
    if checksum is not None and str(checksum) != metadata.get(checksums.KEY):
        raise ArgumentError(
            f"{path!r} is damaged: its contents do not match its checksum",
            "load an earlier save, or copy the file again; safetensors.numpy.load_file reads what "
            "is there. A program that changes tensors must drop the metadata dualcast_*",
        )
    return {key: tensors[key] for key in entries}, metadata


def _header(file: BinaryIO) -> tuple[dict[str, Any], Metadata]:
    """The tensors' entries and the metadata."""
    entries = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    metadata = entries.pop("__metadata__", None) or {}
    return entries, metadata


def _tensor(
    path: str,
    file: BinaryIO,
    start: int,
    key: str,
    entry: dict[str, Any],
    checksum: checksums.Checksum | None,
) -> np.ndarray[Any, Any]:
    code = entry["dtype"]
    if code not in _STORED_AS:
        raise DTypeError(
            f"the entry {key!r} of {path!r} has dtype {code}, which NumPy lacks",
            "convert it to float16 or float32 in the program that wrote it",
        )
    file.seek(start + entry["data_offsets"][0])
    try:
        count = int(np.prod(entry["shape"], dtype=object))
        array = np.fromfile(file, _STORED_AS[code].newbyteorder("<"), count)
        if checksum is not None:
            checksum.add(array)
        array = array.astype(_STORED_AS[code], copy=False)
        if code == "BF16":  # the upper half of a float32
            array = np.left_shift(array, 16, dtype=np.uint32).view(np.float32)
        return (array != 0 if code == "BOOL" else array).reshape(entry["shape"])
    except ValueError as error:
        raise _unreadable(path, file, f"the entry {key!r}: {error}") from None


def _unreadable(path: str, file: BinaryIO, reason: str) -> ArgumentError:
    file.seek(0)
    first = file.read(32)
    if first[8:9] != b"{" and first.startswith((b"PK\x03\x04", b"\x80")):
        return ArgumentError(
            f"{path!r} is not a safetensors file, but a zip archive or a pickle",
            "for a file from torch.save, write it again with safetensors.torch.save_file; "
            "for an .npz, use np.load",
        )
    if first.startswith(b"version https://git-lfs"):
        return ArgumentError(
            f"{path!r} is not a safetensors file, but a Git LFS pointer to one", "run git lfs pull"
        )
    what = "is truncated or damaged" if first[8:9] in (b"{", b"") else "is not a safetensors file"
    return ArgumentError(
        f"{path!r} {what} ({reason:.200})",
        "give a whole file from dc.save or the safetensors package; copy or download it again",
    )
