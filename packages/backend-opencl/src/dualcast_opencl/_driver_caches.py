"""Finds the disk caches of pyopencl and PoCL, and avoids unwritable ones, on which both fail."""

from __future__ import annotations

import atexit
import contextlib
import os
import shutil
import sys
import tempfile


def _user_caches() -> str:
    return os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")


def pocl_cache() -> str:
    return os.environ.get("POCL_CACHE_DIR") or os.path.join(_user_caches(), "pocl")


def pyopencl_cache() -> str:
    if sys.platform != "linux":
        return "the folder pytools in your cache folder"
    return os.path.join(_user_caches(), "pytools")


def avoid_unwritable_caches() -> None:
    """Call this before pyopencl is imported."""
    if not _is_writable(_user_caches()):
        os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
    if not _is_writable(pocl_cache()):
        with contextlib.suppress(OSError):
            os.environ["POCL_CACHE_DIR"] = folder = tempfile.mkdtemp(prefix="dualcast-pocl-")
            atexit.register(_remove, folder, os.getpid())


def _is_writable(folder: str) -> bool:
    """Whether files can be made in the folder, or else the folder in its nearest ancestor."""
    folder = os.path.abspath(folder)
    while not os.path.exists(folder) and os.path.dirname(folder) != folder:
        folder = os.path.dirname(folder)
    try:
        with tempfile.TemporaryFile(dir=folder):
            return True
    except OSError:
        return False


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked child
        shutil.rmtree(folder, ignore_errors=True)
