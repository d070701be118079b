"""A disk cache of compiled code, keyed by hexadecimal digests. Any I/O error counts as a miss."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import sys
import threading

from dualcast._base.errors import ArgumentError

_DIGEST_BYTES = hashlib.sha256().digest_size
#: Past this size the oldest entries are evicted. One write in ``_WRITES_PER_SWEEP`` checks.
_MOST_BYTES, _WRITES_PER_SWEEP = 256 << 20, 128
_SUFFIX = ".kernel"


def _folder() -> str | None:
    """The cache folder. None without a home: code must not be loaded from the working folder."""
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    bases = [os.environ.get(name, "") for name in ("XDG_CACHE_HOME", "LOCALAPPDATA")]
    base = next(filter(os.path.isabs, bases), default)
    folder = os.path.expanduser(
        os.environ.get("DUALCAST_CACHE_DIR") or os.path.join(base, "dualcast")
    )
    return None if folder.startswith("~") else folder


def _entry(key: str) -> str | None:
    """The path of a key's file, if there is a cache."""
    if not isinstance(key, str) or not re.fullmatch("[0-9a-fA-F]+", key):
        raise ArgumentError(
            f"a key of the disk cache must be a string of hexadecimal digits, and this is {key!r}",
            "give a digest, such as hashlib.sha256(source.encode()).hexdigest()",
        )
    folder = _folder()
    return folder and os.path.join(folder, key + _SUFFIX)


def _checksum(key: str, code: bytes) -> bytes:
    # It covers the key, so that an entry under the wrong name is a miss too.
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    """What any process wrote under this key. None if it is absent or damaged."""
    if not (entry := _entry(key)):
        return None
    try:
        with open(entry, "rb") as file:
            checksum, code = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    return code if checksum == _checksum(key, code) else None


def write(key: str, code: bytes) -> None:
    """Keep ``code`` if that is possible. The key must cover all that the code depends on."""
    if not (entry := _entry(key)):
        return
    folder = os.path.dirname(entry)
    # Readers see a whole entry or none, because it gets its name only when it is complete.
    draft = os.path.join(folder, f"{key}.{os.getpid()}.{threading.get_ident()}{_SUFFIX}")
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        with open(draft, "wb") as file:
            file.write(_checksum(key, code) + code)
        os.replace(draft, entry)
        if int(key[:8], 16) % _WRITES_PER_SWEEP == 0:
            sweep(folder, _MOST_BYTES)
    except OSError:
        with contextlib.suppress(OSError):
            os.remove(draft)


def sweep(folder: str, most_bytes: int) -> None:
    """Remove the oldest entries until the rest fit."""
    entries = [entry for entry in os.scandir(folder) if entry.name.endswith(_SUFFIX)]
    for entry in sorted(entries, key=lambda entry: entry.stat().st_mtime, reverse=True):
        most_bytes -= entry.stat().st_size
        if most_bytes < 0:
            os.remove(entry.path)
