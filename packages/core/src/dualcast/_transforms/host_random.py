"""Detects unseeded random numbers inside a staged function, by tracing it a second time.

A generator that the function makes itself cannot be watched from outside, as ``HostDraws`` does.
"""

from __future__ import annotations

import numbers
import random
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from dualcast._backend.places import on_host
from dualcast._base.errors import TracingError
from dualcast._base.trees import flatten
from dualcast._engine.guards.reach import Reach
from dualcast._engine.levels import known
from dualcast._ir.graph import Graph, Var, atom_key
from dualcast._transforms.staging import Staged

#: The names that make a generator which the system may seed, or ask the system for random bits.
_MAKERS = (
    *("default_rng", "RandomState", "SeedSequence", "PCG64", "PCG64DXSM", "MT19937", "Philox"),
    *("SFC64", "Random", "SystemRandom", "urandom", "secrets"),
)


def require_repeatable(
    first: Staged, trace_again: Callable[[], Staged], reach: Reach, transform: str
) -> None:
    """Refuse a function that makes its own generator, unless that gives the same numbers again."""
    held = set(map(_own_name, reach.objects()))
    maker = next((name for name in _MAKERS if name in held or reach.has_name(name)), None)
    if maker is not None and _constants(first) != _constants(trace_again()):
        raise TracingError(
            f"the function uses {maker}, and gave other numbers when {transform} traced it a "
            "second time, so every call or step would repeat the first ones",
            "draw from dc.random, or draw outside and pass the numbers as an argument",
        )


def _own_name(value: Any) -> str | None:
    """What a module, a class or a library's function is called, whatever it was imported as."""
    if type(value) is random.SystemRandom:
        return "SystemRandom"
    named = issubclass(type(value), (type, types.ModuleType, types.BuiltinFunctionType))
    return value.__name__ if named or type(value).__name__.startswith("cython_func") else None


def _constants(staged: Staged) -> list[Hashable]:
    """The numbers in a trace. Whole graphs would also differ in the functions that they hold.

    Equal temporary arrays are captured once or twice, as their addresses happen to fall. So each
    counts once here, and the numbers of operands do not count.
    """
    arrays = [on_host(x) for x in map(known, staged.captured) if x is not None]
    results = filter(_is_plain, staged.result.static)
    return [
        *_literals(staged.graph),
        *map(repr, results),
        *dict.fromkeys(np.asarray(x).tobytes() for x in arrays),
    ]


def _literals(graph: Graph) -> Iterator[Hashable]:
    atoms = [*graph.outputs, *(atom for node in graph.nodes for atom in node.inputs)]
    yield from (atom_key(atom) for atom in atoms if not isinstance(atom, Var))
    for node in graph.nodes:
        params = [x for name, x in node.params.items() if name not in ("invariants", "tables")]
        yield from map(repr, filter(_is_plain, flatten(params)[0]))
        for inner in node.subgraphs():
            yield from _literals(inner)


def _is_plain(leaf: Any) -> bool:
    return isinstance(leaf, (numbers.Number, range, slice))
