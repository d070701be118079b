"""``check_grads``: both modes against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._api.arguments import Flat, flat_outputs
from dualcast._api.derivatives import jvp, vjp
from dualcast._base.errors import ArgumentError
from dualcast._ops.chain import cast
from dualcast._ops.structure import reshape_to, slice_axis
from dualcast._trace.boundary import as_result, lower
from dualcast._trace.cells import Frame

Vector = np.ndarray[Any, Any]
VectorFunction = Callable[[Any], Any]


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
    inputs = Flat(tuple(args), "the argument")
    inputs.require_floats()
    dtypes: set[Any] = {np.dtype(float), *[value.dtype for value in inputs.values]}

    def on_vector(vector: Any) -> Any:
        values, start = [], 0
        for like in inputs.values:
            part = slice_axis(lower(vector), 0, range(start, start := start + like.size))
            values.append(cast(reshape_to(part, like.shape), like.dtype))
        with Frame() as frame:
            for cell, index in inputs.cells.items():
                frame.shadow(cell, as_result(values[index], inputs.weak[index]))
            outs = [
                v
                for v in flat_outputs(f(*inputs.rebuild(values, as_result))).values
                if v.dtype.kind == "f"
            ]
        dtypes.update(out.dtype for out in outs)
        return _joined([as_result(out) for out in outs])

    point = _joined(inputs.values)
    on_vector(point)
    precision = max(float(np.finfo(dtype).eps) for dtype in dtypes)
    _Checker(modes, precision, rtol or 30 * precision**0.5).check(on_vector, point, order, "")


def _joined(arrays: Sequence[Any]) -> Any:
    return np.concatenate([np.zeros(0), *[np.reshape(array, -1) for array in arrays]])


class _Checker:
    def __init__(self, modes: Sequence[str], precision: float, rtol: float) -> None:
        self.modes, self.precision, self.rtol = modes, precision, rtol
        self.rng = np.random.default_rng(0)

    def check(self, f: VectorFunction, x: Vector, order: int, outer: str) -> None:
        y = f(x)
        direction = self.rng.uniform(-1, 1, x.shape) * np.maximum(np.abs(x), 0.1)
        weights = self.rng.uniform(0.5, 1.5, y.shape) * self.rng.choice([-1, 1], y.shape)
        derivatives: dict[str, VectorFunction] = {
            "forward": lambda at: jvp(f, (at,), (direction,))[1],
            "reverse": lambda at: vjp(f, at)[1](weights)[0],
        }
        for mode in self.modes:
            found = derivatives[mode](x)
            if mode == "forward":
                self.compare(f, x, direction, found, np.abs(found), f"{mode}{outer}")
            else:
                along = np.array([found @ direction])
                size = np.abs(found) @ np.abs(direction) / np.sqrt(max(x.size, 1))
                self.compare(
                    lambda at: weights[None] @ f(at), x, direction, along, size, f"{mode}{outer}"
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
        raise AssertionError(
            f"the derivative in {name} mode differs from finite differences along a random "
            f"direction:\n  found    {found}\n  expected {attempts[0]}"
        )
