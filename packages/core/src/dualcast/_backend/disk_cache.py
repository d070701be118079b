"""Built code on disk, under keys that are hexadecimal digests. Whatever goes wrong is a miss."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
import threading

_DIGEST_BYTES = hashlib.sha256().digest_size
#: Past this size the oldest entries go. One write in so many looks.
_MOST_BYTES, _WRITES_PER_SWEEP = 256 << 20, 128
_SUFFIX = ".kernel"


def directory() -> str:
    if chosen := os.environ.get("DUALCAST_CACHE_DIR"):
        return chosen
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    return os.path.join(base or os.path.expanduser(default), "dualcast")


def _checksum(key: str, code: bytes) -> bytes:
    # It covers the key, so that an entry under the wrong name is a miss too.
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    """What any process wrote under this key. None if it is absent or damaged."""
    try:
        with open(os.path.join(directory(), key + _SUFFIX), "rb") as file:
            checksum, code = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    return code if checksum == _checksum(key, code) else None


def write(key: str, code: bytes) -> None:
    """Keep ``code`` if that is possible. The key must cover all that the code depends on."""
    folder = directory()
    # Readers see a whole entry or none, because it gets its name only when it is complete.
    draft = os.path.join(folder, f"{key}.{os.getpid()}.{threading.get_ident()}{_SUFFIX}")
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        with open(draft, "wb") as file:
            file.write(_checksum(key, code) + code)
        os.replace(draft, os.path.join(folder, key + _SUFFIX))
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
