"""pyopencl and PoCL fail if they cannot write to their caches. Here that is only a miss."""

from __future__ import annotations

import atexit
import contextlib
import os
import shutil
import tempfile


def avoid_unwritable_caches() -> None:
    """Call this before pyopencl is imported."""
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if not _is_writable(base):
        os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
    if not _is_writable(os.environ.get("POCL_CACHE_DIR") or os.path.join(base, "pocl")):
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
