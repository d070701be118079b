"""Built code on disk, under keys that are hexadecimal digests. Whatever goes wrong is a miss."""

from dualcast._backend.disk_cache import read, write

__all__ = ["read", "write"]
