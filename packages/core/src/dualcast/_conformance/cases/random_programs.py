"""Seeded random programs, which exercise fusions that no written case covers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._conformance import samples
from dualcast._conformance.case import Case, DeviceUnderTest
from dualcast._conformance.program_checks import check_program

_SIDE, _STEPS_TAKEN, _PROGRAMS = 5, 5, 6


def _wandering(a: Any, b: Any) -> Any:
    if a > b:
        return a * b / (1 + a * a)
    while b > 0.3:
        b = b * 0.6
    return np.cos(b) - a / 2


def _assigned(on: Any, a: Any, b: Any) -> Any:
    y = a * 0.5
    y[1::2] += b[:2, ::-1]
    return y


#: Each maps two square arrays to a third of much the same magnitude.
_STEPS: dict[str, Callable[..., Any]] = {
    "sine": lambda on, a, b: np.sin(a + b),
    "ratio": lambda on, a, b: a / (1 + b * b),
    "transpose": lambda on, a, b: a.T * 0.5 - b[::-1],
    "select": lambda on, a, b: np.where(a > 0.11, np.sqrt(np.abs(a) + 0.1), b),
    "rows": lambda on, a, b: a - b.mean(1, keepdims=True),
    "columns": lambda on, a, b: np.tanh(a * b.max(0)),
    "total": lambda on, a, b: a / np.sqrt(1 + np.mean(b * b)),
    "product": lambda on, a, b: np.tanh(a @ b.T / 2),
    "gather": lambda on, a, b: a[[4, 0, 0, 2, 4]] * 0.5 + b,
    "join": lambda on, a, b: np.concatenate([a[:, 3:], b[:, :3]], 1),
    "running": lambda on, a, b: np.cumsum(a, 1) * 0.3 + b,
    "reshape": lambda on, a, b: (a.T.reshape(-1)[::-1] + b.reshape(-1)).reshape(a.shape) * 0.7,
    "kernel": lambda on, a, b: on.broadcast(_wandering, a, b[0] + 0.01),
    "assign": _assigned,
}


def _check_seed(seed: int, dtype: Any, target: DeviceUnderTest) -> None:
    """Each step takes the last value and any earlier one."""
    rng = samples.generator("program", seed)
    names = rng.permutation(list(_STEPS))[:_STEPS_TAKEN].tolist()
    steps = [(name, int(rng.integers(i + 1))) for i, name in enumerate(names)]

    def program(on: Any, *arrays: Any) -> Any:
        values = list(arrays)
        for name, other in steps:
            values.append(_STEPS[name](on, values[-1], values[other]))
        return values[-1]

    args = [samples.values(dtype, _SIDE, _SIDE, seed=2 * seed + i) for i in (0, 1)]
    try:
        check_program(target, program, *args)
    except Exception as error:
        lines = [f"v{i + 2} = {name}(v{i + 1}, v{other})" for i, (name, other) in enumerate(steps)]
        error.add_note(f"in the program {'; '.join(lines)}")
        raise


CASES = [
    Case(f"random/{seed}", functools.partial(_check_seed, seed, "ffd"[seed % 3]), seed == 0)
    for seed in range(_PROGRAMS)
]
