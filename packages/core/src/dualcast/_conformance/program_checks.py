"""Checks whole programs: values against plain Python, derivatives against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from dualcast._conformance import samples
from dualcast._conformance.case import Array, DeviceUnderTest, compare, require
from dualcast._transforms.broadcast.broadcast import broadcast
from dualcast._transforms.checkpoint import checkpoint
from dualcast._transforms.control_flow.flow import cond, scan, while_loop
from dualcast._transforms.derivatives.grad import jvp, vjp
from dualcast._transforms.jit.jit import jit
from dualcast._transforms.vmap.vmap import vmap

#: ``program(on, *arrays)`` gives one array. It takes its control flow from ``on``.
Program = Callable[..., Any]


def _plain_scan(f: Callable[..., Any], carry: Any, xs: Array, reverse: bool = False) -> Any:
    ys: list[Any] = [None] * len(xs)
    for i in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[i] = f(carry, xs[i])
    return carry, np.stack(ys)


def _plain_while(test: Callable[..., Any], body: Callable[..., Any], carry: Any) -> Any:
    while test(carry):
        carry = body(carry)
    return carry


PLAIN = SimpleNamespace(
    broadcast=lambda f, *args: np.vectorize(f, otypes=[float])(*args),
    scan=_plain_scan,
    while_loop=_plain_while,
    cond=lambda p, f, g, *args: f(*args) if p else g(*args),
    vmap=lambda f: lambda *args: np.stack([f(*rows) for rows in zip(*args)]),
    checkpoint=lambda f: f,
)
TRACED = SimpleNamespace(
    broadcast=lambda f, *args: broadcast(f, *args, strategy="fused"),
    scan=scan,
    while_loop=while_loop,
    cond=cond,
    vmap=vmap,
    checkpoint=checkpoint,
)

#: The error allowed in a value or a derivative, relative to the largest element, by item size.
_TOLERANCE = {4: 2e-5, 8: 1e-7}
_STEP, _SECOND_STEP = 1e-6, 1e-4


def _slope(f: Program, args: Sequence[Array], directions: Sequence[Array], step: float) -> Array:
    """The derivative along ``directions``, by a central difference."""
    above, below = ([x + side * d for x, d in zip(args, directions)] for side in (step, -step))
    return (f(*above) - f(*below)) / (2 * step)


def _gradient(loss: Program, args: Sequence[Array], step: float) -> list[Array]:
    slopes = [np.zeros_like(x) for x in args]
    for position, slope in enumerate(slopes):
        for index in np.ndindex(slope.shape):
            directions = [np.zeros_like(x) for x in args]
            directions[position][index] = 1
            slope[index] = _slope(loss, args, directions, step)
    return slopes


def check_program(
    target: DeviceUnderTest,
    program: Program,
    *args: Array,
    eager: bool = False,
    second_order: bool = False,
) -> None:
    """Check a program's value and its derivatives in both modes, all in one compiled call.

    Args:
        eager: check it without ``jit`` too, even where each operation then takes a kernel.
        second_order: check forward over reverse mode too.
    """
    dtype, wide = args[0].dtype, [x.astype(np.float64) for x in args]
    target.require(dtype)

    def plain(*xs: Array) -> Array:
        return np.asarray(program(PLAIN, *xs))

    def loss(*xs: Array) -> Array:
        return np.sum(plain(*xs) * weights)

    def curvature(*xs: Array) -> Array:
        return _slope(loss, xs, along, _SECOND_STEP)

    value = plain(*wide)
    weights = samples.values(dtype, *value.shape, seed=7)
    directions = tuple(samples.values(dtype, *x.shape, seed=8 + i) for i, x in enumerate(args))
    along = [d.astype(np.float64) for d in directions]
    expected = [("the value", value), ("the forward derivative", _slope(plain, wide, along, _STEP))]
    for i, slope in enumerate(_gradient(loss, wide, _STEP)):
        expected.append((f"the gradient in argument {i}", slope))
    for i, slope in enumerate(_gradient(curvature, wide, _SECOND_STEP) if second_order else []):
        expected.append((f"the second derivative in argument {i}", slope))

    def traced(*xs: Any) -> Any:
        return program(TRACED, *xs)

    def derivatives(xs: Any, ds: Any, ws: Any) -> list[Any]:
        results = [*jvp(traced, xs, ds), *vjp(traced, *xs)[1](ws)]
        if second_order:
            results += jvp(lambda *x: vjp(traced, *x)[1](ws), xs, ds)[1]
        return results

    def replayed(*same: Any) -> list[Any]:
        compiled(*target.put((args, tuple(-d for d in directions), -weights)))  # which records it
        return compiled(*same)

    ways = {"compiled": (compiled := jit(derivatives))}
    if target.place and target.place.replays:
        ways["replayed"] = replayed
    if eager or target.eager_is_free:
        ways["eager"] = derivatives
    placed = target.put((args, directions, weights))
    for way, function in ways.items():
        for (what, wanted), found in zip(expected, function(*placed), strict=True):
            tolerance = max(_TOLERANCE[dtype.itemsize], 1e-5 if "second" in what else 0)
            allowed = tolerance * max(np.max(np.abs(wanted), initial=0), 1)
            found = target.get(found, what)
            compare(f"{way}, {what}", found, wanted.astype(dtype), allowed, signed_zeros=False)
    for x, on_device in zip(args, placed[0]):
        compare("after the calls, an argument", target.get(on_device), x)


def raises(kind: type[Exception], text: str, f: Callable[..., Any], *args: Any) -> None:
    """Require ``f(*args)`` to raise this exception, with this in its message."""
    try:
        f(*args)
    except kind as error:
        require(text in str(error), f"the error does not mention {text!r}: {error}")
    else:
        raise AssertionError(f"no {kind.__name__} that mentions {text!r} was raised")
