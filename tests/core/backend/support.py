"""Backends that exist only for a test."""

import contextlib
import itertools
import subprocess
import sys
import unittest

import numpy as np

from dualcast._backend.registry import registry
from dualcast._engine.ops import chain, reductions, scalar, structure
from dualcast._engine.ops.composite import Composite
from dualcast._ir.primitive import Primitive
from dualcast.extend import Backend, register_backend
from dualcast_numpy._eager import find_op

_numbers = itertools.count()


def primitives():
    """All that a backend can be asked for, by name, from every module that defines some."""
    modules = [
        module for name, module in sys.modules.items() if name.startswith("dualcast._engine.ops")
    ]
    assert {chain, reductions, scalar, structure} <= set(modules)
    found = [x for module in modules for x in vars(module).values() if isinstance(x, Primitive)]
    return {x.name: x for x in found if x.on_backend and not isinstance(x, Composite)}


class Library(Backend):
    """NumPy's functions on a pretended device. `change(name, function)` gives each operation."""

    def __init__(self, change=lambda name, function: function):
        self.change, self.downloads, self.largest = change, 0, 0

    def devices(self):
        return ["cpu"]

    def dtypes(self, device):
        return super().dtypes(device) | {np.dtype(np.float16)}

    def from_numpy(self, array, device):
        return array.copy()

    def to_numpy(self, array):
        self.downloads += 1
        return array

    def copy(self, array):
        return array.copy()

    def op(self, primitive):
        function = self.change(primitive.name, find_op(primitive.name))

        def run(*args, **params):
            out = function(*args, **params)
            if out is NotImplemented:
                return out
            self.largest = max(self.largest, np.size(out))
            return np.asarray(out)

        return function and run


@contextlib.contextmanager
def registered(backend):
    """Gives the backend a new name, and that name to the block."""
    backend.name = f"made-up-{next(_numbers)}"
    register_backend(backend)
    try:
        yield backend.name
    finally:
        del registry.backends[backend.name]


def first_failure(cases, backend):
    with registered(backend) as name:
        for case in cases:
            try:
                case(name)
            except unittest.SkipTest:
                continue
            except AssertionError as error:
                return str(error)
    return None


def python(*args, **options):
    command = [sys.executable, *args]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
