"""A dualcast backend on array-api-strict, which has the array API standard and nothing else."""

from dualcast.extend import ArrayAPIBackend, Backend, hookimpl


@hookimpl
def dualcast_backend() -> Backend:
    import array_api_strict

    return ArrayAPIBackend("strict", array_api_strict)
