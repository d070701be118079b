"""The CRC-32 that tells a damaged file from a whole one. docs/files.md specifies it."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from typing import Any, BinaryIO

KEY = "dualcast_checksum"
#: A placeholder, since the header is written before the checksum is known.
BLANK = "00000000"
#: Other programs may add entries of their own to the metadata.
_COVERED = ("dualcast_format_version", "dualcast_tree", "format")
_BLOCK_BYTES = 1 << 18


class Checksum:
    """Starts from what a header says, and is then given the tensors' bytes in order of name.

    Offsets are left out, so a file stays valid when another program writes the same contents.
    """

    def __init__(self, entries: Mapping[str, Any], metadata: Mapping[str, str]) -> None:
        types = [[key, entries[key]["dtype"], entries[key]["shape"]] for key in sorted(entries)]
        header = [*map(metadata.get, _COVERED), types]
        self._value = zlib.crc32(json.dumps(header, separators=(",", ":")).encode())

    def add(self, data: Any) -> None:
        self._value = zlib.crc32(data, self._value)

    def __str__(self) -> str:
        return f"{self._value:08x}"


def fill_in(file: BinaryIO, entries: Mapping[str, Any], metadata: Mapping[str, str]) -> None:
    """Replace the blank in a file that has been read to the end of its header.

    The bytes are read back, since another thread may be changing the arrays that they came from.
    """
    checksum, start = Checksum(entries, metadata), file.tell()
    for key in sorted(entries):
        first, end = entries[key]["data_offsets"]
        file.seek(start + first)
        for position in range(first, end, _BLOCK_BYTES):
            checksum.add(file.read(min(_BLOCK_BYTES, end - position)))
    file.seek(0)
    label = f'"{KEY}":"'.encode()  # inside a JSON string, these quotes would be escaped
    file.seek(file.read(start).index(label) + len(label))
    file.write(str(checksum).encode())
