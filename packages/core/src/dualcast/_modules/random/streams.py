"""The counter-based random bits behind ``dualcast.random``.

Element ``i`` of a draw is a hash of (key, batch key, number of the draw, i). The hash is
SplitMix64's finaliser (Steele, Lea and Flood, 2014), in integer primitives, so all backends give
the same bits.
"""

from __future__ import annotations

import math
import os

import numpy as np

from dualcast._base.errors import ArgumentError
from dualcast._base.types import Shape, Value, type_of
from dualcast._engine.boundary import lower
from dualcast._engine.handles import handle
from dualcast._engine.ops.chain import add, cast
from dualcast._engine.ops.scalar import bitwise_xor, multiply, right_shift
from dualcast._engine.ops.structure import iota, reshape_to, slice_axis, update
from dualcast._engine.state.cells import State, commit_lock

BITS = np.dtype(np.uint64)
_GOLDEN = 0x9E3779B97F4A7C15

#: The key that this process has until it is seeded.
_own_key = int.from_bytes(os.urandom(8))
#: The key, and the number of draws so far.
state = State(np.array([_own_key, 0], BITS))
state._stays_on_host = True
#: Differs for each batch element of the enclosing vmaps. As a cell, it is an input of compiled
#: functions.
batch_key = State(np.zeros((), BITS), persistent=False)
batch_key._ambient = True


def seed(n: int) -> None:
    """Restart all of dualcast's random draws, those of existing layers too, from seed ``n``."""
    if not isinstance(n, int | np.integer) or not 0 <= n < 1 << 64:
        raise ArgumentError(f"the seed is {n!r}", "give an integer from 0 to 2**64 - 1")
    state.value = np.array([int(n), 0], BITS)


def _renew_own_key() -> None:
    """Give a forked child draws of its own, unless a seed or a saved state has fixed them."""
    global _own_key
    inherited, _own_key = _own_key, int.from_bytes(os.urandom(8))
    if type(state._value) is np.ndarray and state._value.ravel()[:1].tolist() == [inherited]:
        state._value = np.array([_own_key, 0], BITS)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_own_key)


def mixed(bits: Value) -> Value:
    bits = add(bits, _GOLDEN)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = multiply(bitwise_xor(bits, right_shift(bits, shift)), factor)
    return bitwise_xor(bits, right_shift(bits, 31))


def _substream(stream: Value, number: Value) -> Value:
    return mixed(add(stream, multiply(cast(number, BITS), _GOLDEN)))


def batch_key_at(position: Value) -> Value:
    """The contents of :data:`batch_key` at one position of a vmap."""
    return _substream(lower(batch_key), position)


def draw(shape: Shape) -> Value:
    """Fresh 64-bit words."""
    with commit_lock:
        current = lower(state)
        if (current.shape, current.dtype) != ((2,), BITS):
            raise ArgumentError(
                f"dc.random.state holds a {type_of(current)}, not a uint64[2]",
                "restore a value that it once held, or call dc.seed(n)",
            )
        key, count = slice_axis(current, 0, 0), slice_axis(current, 0, 1)
        state.value = handle(update(current, add(count, 1), key=(1,)))
    stream = _substream(mixed(add(mixed(key), lower(batch_key))), count)
    return reshape_to(_substream(stream, iota(size=math.prod(shape))), shape)
