"""The host's random generators: those of Python, NumPy and PyTorch."""

from __future__ import annotations

import functools
import random
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._base.libraries import top_package
from dualcast._base.trees import flatten


def is_torchs(value: Any) -> bool:
    """Whether it is PyTorch or a part of it, which may draw from its global generator."""
    if not hasattr(sys.modules.get("torch"), "default_generator"):
        return False
    kind = type(value)
    if issubclass(kind, types.ModuleType):
        home = value.__name__
    elif issubclass(kind, (type, types.FunctionType, types.BuiltinFunctionType)):
        home = value.__module__
    else:
        home = kind.__module__
    return top_package(home) == "torch"


def is_generator(value: Any) -> bool:
    if type(value) is getattr(sys.modules.get("torch"), "Generator", None):
        return True
    if isinstance(value, random.Random):
        return not isinstance(value, random.SystemRandom)
    if not type(value).__module__.startswith("numpy.random"):
        return False
    return isinstance(value, (np.random.Generator, np.random.RandomState, np.random.BitGenerator))


def generator_state(generator: Any) -> list[Any]:
    """The position of a host random generator, in a form that compares with ``==``."""
    if isinstance(generator, random.Random):
        return [generator.getstate()]
    if type(generator).__module__.startswith("torch"):
        return [generator.get_state().numpy().tobytes()]
    if isinstance(generator, np.random.RandomState):
        state: Any = generator.get_state(legacy=False)
    else:
        bits = getattr(generator, "bit_generator", generator)
        state = bits.state, getattr(bits.seed_seq, "n_children_spawned", 0)
    return [np.asarray(leaf).tolist() for leaf in flatten(state)[0]]


def rewinder(generator: Any) -> Callable[[], Any]:
    """A function that restores a host random generator to its current state."""
    if isinstance(generator, random.Random):
        return functools.partial(generator.setstate, generator.getstate())
    if hasattr(generator, "set_state"):  # PyTorch's, or a RandomState
        options = {"legacy": False} if isinstance(generator, np.random.RandomState) else {}
        return functools.partial(generator.set_state, generator.get_state(**options))
    bits = getattr(generator, "bit_generator", generator)
    return functools.partial(setattr, bits, "state", bits.state)
