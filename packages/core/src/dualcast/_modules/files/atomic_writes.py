"""Atomic saves: a file is written in a temporary folder, and then renamed into place."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from dualcast._base.errors import ArgumentError

_PREFIX = ".dualcast-saving-"
_SECONDS_TO_EXPIRE = 3600
_NAMES_LISTED_A_SAVE = 1000
#: For each large folder, how many more saves pass before it is listed again.
_saves_to_skip: dict[str, int] = {}


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """The name of an empty file, which is renamed to ``path`` if the block succeeds.

    If not, it is removed after the block, or by a later save after a kill.
    """
    target = os.path.realpath(path)  # a link stays a link
    folder = os.path.dirname(target)
    if not os.path.isdir(folder):
        raise FileNotFoundError(errno.ENOENT, f"cannot save {path!r}: no such folder", folder)
    old = _writable_file(path)
    _remove_abandoned(folder)
    # A private folder, since safetensors makes temporary files of its own beside the draft.
    with (
        tempfile.TemporaryDirectory("", _local_prefix(), folder, ignore_cleanup_errors=True) as own,
        open(os.path.join(own, "lock"), "xb") as lock,
    ):
        with contextlib.suppress(OSError):  # some file systems have no locks
            _take(lock)
        draft = os.path.join(own, "draft")
        open(draft, "xb").close()
        like = old or os.stat(draft)  # which has the permissions of a new file here
        yield draft
        with open(draft, "rb+") as file:
            os.fsync(file.fileno())
        _copy_access(like, draft)
        os.replace(draft, target)
    _sync_folder(folder)


def _writable_file(path: str) -> os.stat_result | None:
    """The file that is about to be replaced, if any. A rename would ignore its permissions."""
    if not os.path.basename(path):
        raise IsADirectoryError(errno.EISDIR, "give the name of a file, not of a folder", path)
    try:
        old = regular_file(path)
    except FileNotFoundError:
        return None
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    return old


def regular_file(path: str) -> os.stat_result:
    found = os.stat(path)
    if stat.S_ISDIR(found.st_mode):
        raise IsADirectoryError(errno.EISDIR, "give the name of a file, not of a folder", path)
    if not stat.S_ISREG(found.st_mode):
        raise ArgumentError(f"{path!r} is a pipe or a device", "give the name of a regular file")
    return found


def _copy_access(like: os.stat_result, path: str) -> None:
    """Copy the owner and the permissions, as far as the user and the file system allow."""
    if hasattr(os, "chown"):
        for owner, group in ((-1, like.st_gid), (like.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.chown(path, owner, group)
    with contextlib.suppress(OSError):
        os.chmod(path, stat.S_IMODE(like.st_mode))


def _sync_folder(folder: str) -> None:
    """Make the rename outlast a power cut, on the systems that can sync a folder."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _local_prefix() -> str:
    import socket  # not at the top, where it would add 3% to the time of importing dualcast

    return f"{_PREFIX}{zlib.crc32(os.fsencode(socket.gethostname())):08x}-"


def _take(lock: BinaryIO) -> None:
    """Lock a file until it is closed or the process dies. Raises ``OSError`` if it is locked."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(lock.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove_abandoned(folder: str) -> None:
    if (skips := _saves_to_skip.pop(folder, 0)) > 0:
        _saves_to_skip[folder] = skips - 1
        return
    try:
        names = os.listdir(folder)
    except PermissionError:  # one may write to a folder that one may not list
        return
    if len(names) >= _NAMES_LISTED_A_SAVE:  # or n saves to one folder would take n**2 steps
        _saves_to_skip[folder] = len(names) // _NAMES_LISTED_A_SAVE
    for path in [os.path.join(folder, name) for name in names if name.startswith(_PREFIX)]:
        with contextlib.suppress(OSError):  # it has just gone, or is another user's
            if _is_abandoned(path):
                shutil.rmtree(path)


def _is_abandoned(path: str) -> bool:
    names = os.listdir(path)
    touched = max(os.stat(os.path.join(path, name)).st_mtime for name in [".", *names])
    expired = time.time() - touched > _SECONDS_TO_EXPIRE
    try:
        # A save takes its lock before it makes its draft, and other hosts may not see the lock.
        if expired or ("draft" in names and os.path.basename(path).startswith(_local_prefix())):
            with open(os.path.join(path, "lock"), "rb+") as lock:
                _take(lock)
            return True
    except (BlockingIOError, PermissionError):
        return False
    except OSError:  # no lock to ask
        pass
    return expired
