"""``check_grads``: both modes against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._backend.places import Place, at, moved_to, on_host
from dualcast._base.errors import ArgumentError
from dualcast._base.tracebacks import on_purpose
from dualcast._base.types import DType, Value, is_float
from dualcast._engine.boundary import as_result, lower
from dualcast._engine.ops.chain import cast
from dualcast._engine.ops.structure import concat
from dualcast._engine.placement import place_for, portable
from dualcast._engine.state.cells import Frame
from dualcast._engine.state.interrupts import recovering
from dualcast._numpy.promotion import flattened
from dualcast._transforms.arguments import flat_inputs, flat_outputs
from dualcast._transforms.derivatives.grad import jvp, vjp
from dualcast._transforms.derivatives.jacobians import blocks_of

Vector = np.ndarray[Any, Any]
VectorFunction = Callable[[Any], Any]


@recovering
def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int = 2,
    *,
    modes: Sequence[str] = ("forward", "reverse"),
    rtol: float | None = None,
) -> None:
    """Raise ``AssertionError`` unless ``f``'s derivatives at ``args`` match finite differences.

    Each mode is checked along a random direction, and then, up to ``order``, each mode of each
    such derivative. The directions are seeded, every call of ``f`` sees the same state and random
    draws, and no cell is changed. Choose ``args`` away from kinks, and in float64 where you can.

    Args:
        args: a tuple of arguments, all of which are differentiated.
        rtol: the error allowed, relative to the largest entry of the derivative. By default it
            follows from the lowest precision among the arguments and results.
    """
    if not isinstance(args, (tuple, list)):
        raise ArgumentError("check_grads takes a tuple of arguments", "write check_grads(f, (x,))")
    if not modes or not set(modes) <= {"forward", "reverse"} or order < 1:
        raise ArgumentError(
            f"check_grads cannot check modes {modes} to order {order}",
            "give an order of 1 or more, and modes from 'forward' and 'reverse'",
        )
    inputs = flat_inputs(tuple(args), "the argument")
    place = place_for(inputs.values, f)
    wide = np.dtype(float if place is None or np.dtype(float) in place.dtypes(None) else "f")
    dtypes: set[Any] = {wide, *[value.dtype for value in inputs.values]}

    @portable
    def on_vector(vector: Any) -> Any:
        parts = blocks_of(lower(vector), inputs.values)
        values = [cast(part, like.dtype) for part, like in zip(parts, inputs.values)]
        with Frame() as frame:
            for cell, index in inputs.cells.items():
                frame.shadow(cell, as_result(inputs.whole(values, index), inputs.weak[index]))
            results = flat_outputs(f(*inputs.rebuild(values, as_result)))
        outs = [*filter(is_float, results.values)]
        dtypes.update(out.dtype for out in outs)
        return _joined(outs, wide)

    with at(place):
        point = _joined(inputs.values, wide)
        on_vector(point)
        precision = max(float(np.finfo(dtype).eps) for dtype in dtypes)
        checker = _Checker(modes, precision, rtol or 30 * precision**0.5, place, wide)
        checker.check(on_vector, _fetched(point), order, "")


def _joined(values: Sequence[Value], dtype: DType) -> Any:
    rows = [flattened(cast(value, dtype)) for value in values]
    return as_result(concat(np.zeros(0, dtype), *rows, axis=0), fresh=True)


def _fetched(vector: Any) -> Vector:
    return np.asarray(on_host(lower(vector)), float)


class _Checker:
    """Compares on the host. The functions take and give vectors of ``dtype`` at ``place``."""

    def __init__(
        self, modes: Sequence[str], precision: float, rtol: float, place: Place | None, dtype: DType
    ) -> None:
        self.modes, self.precision, self.rtol = modes, precision, rtol
        self.place, self.dtype = place, dtype
        self.rng = np.random.default_rng(0)

    def sent(self, vector: Vector) -> Any:
        return as_result(moved_to(vector.astype(self.dtype), self.place), fresh=True)

    def check(self, function: VectorFunction, x: Vector, order: int, outer: str) -> None:
        def f(point: Vector) -> Vector:
            return _fetched(function(self.sent(point)))

        y = f(x)
        direction = self.rng.uniform(-1, 1, x.shape) * np.maximum(np.abs(x), 0.1)
        weights = self.rng.uniform(0.5, 1.5, y.shape) * self.rng.choice([-1, 1], y.shape)
        derivatives: dict[str, VectorFunction] = {
            "forward": lambda point: jvp(function, (point,), (self.sent(direction),))[1],
            "reverse": lambda point: vjp(function, point)[1](self.sent(weights))[0],
        }
        for mode in self.modes:
            found = _fetched(derivatives[mode](self.sent(x)))
            if mode == "forward":
                self.compare(f, x, direction, found, np.abs(found), f"{mode}{outer}")
            else:
                along = np.array([found @ direction])
                size = np.abs(found) @ np.abs(direction) / np.sqrt(max(x.size, 1))
                self.compare(
                    lambda v: weights[None] @ f(v), x, direction, along, size, f"{mode}{outer}"
                )
            if order > 1:
                self.check(derivatives[mode], x, order - 1, f" over {mode}{outer}")

    def compare(
        self, f: VectorFunction, x: Vector, direction: Vector, found: Vector, size: Any, name: str
    ) -> None:
        """No one step suits every function, so the derivative must match at one of several."""
        attempts = []
        for factor in (1, 0.03, 10, 0.001):
            step = factor * self.precision ** (1 / 3)
            above, below = f(x + step * direction), f(x - step * direction)
            expected = (above - below) / (2 * step)
            noise = (
                16 * self.precision * np.max(np.abs(above), initial=0) / self.precision ** (1 / 3)
            )
            error = np.max(np.abs(found - expected), initial=0)
            if error <= self.rtol * np.max(size, initial=0) + noise:
                return
            attempts.append(expected)
        message = (
            f"the derivative in {name} mode differs from finite differences along a random "
            f"direction:\n  found    {found}\n  expected {attempts[0]}"
        )
        raise on_purpose(AssertionError(message))
