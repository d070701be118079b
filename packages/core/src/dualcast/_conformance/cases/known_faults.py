"""Gradients that other libraries have got wrong, often only on a device."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dualcast._conformance.case import Case, DeviceUnderTest
from dualcast._conformance.cases.programs import fused
from dualcast._transforms.derivatives.grad import grad
from dualcast._transforms.jit.jit import jit


class Fault(NamedTuple):
    """``f(*args)`` is a scalar, with this gradient in its first argument."""

    f: Callable[..., Any]
    args: tuple[Any, ...]
    gradient: Any
    quick: bool = False


def _constant_branch(x: Any) -> Any:
    r = np.repeat(x, 2)
    return np.sum(r * fused(lambda v: 1.0 if v > 1.0 else v**2)(r))


_FAULTS = {
    "constant-branch": Fault(_constant_branch, ([0.5, 0.75, 1, 1.25, 1.5],), [1.5, 3.375, 6, 2, 2]),
    "nan-from-untaken-branch": Fault(
        lambda x: np.where(x > 1, np.sqrt(x), 3 * x).sum(), ([-1, 0, 9],), [3, 3, 1 / 6], True
    ),
    "nan-from-masked-data": Fault(lambda x, y: np.nansum((x * y) ** 2), (2, [1, math.nan, 3]), 40),
    "nan-across-lanes": Fault(lambda x: 5 * x[0] + np.sqrt(x[1]), ([2, 0],), [5, math.inf]),
    "selection-through-a-sum": Fault(
        lambda x, y: (np.sqrt(x) * y)[:, 1].sum(), ([0, 4], [[1, 2], [3, 6]]), [0, 2], True
    ),
    "computed-zero": Fault(lambda x: np.sum(np.sqrt(x) ** 2), ([0, 4],), [math.nan, 1]),
    "kinks": Fault(lambda x: np.sum(abs(x) + fused(abs)(x)), ([-2, 0, 5],), [-2, 0, 2]),
    "tied-maximum": Fault(lambda x: np.max(np.stack([2 * x, 2 * x, x])), (1.5,), 2),
    "repeated-index": Fault(
        lambda x, w: x[[2, 0, 2, -1]] @ w, ([5, 6, 7], [1, 2, 3, 4]), [2, 0, 8], True
    ),
    "unbroadcast": Fault(
        lambda x, b: np.sum(x * b), ([[1], [1]], np.arange(12).reshape(2, 2, 3)), [[24], [42]]
    ),
    "transposed-operand": Fault(
        lambda a, w: np.sum((a - a.T) * w), ([[1, 2], [3, 4]],) * 2, [[0, -1], [1, 0]]
    ),
    "empty-batch": Fault(
        lambda b, x: np.sum(x + b), ([1, 1, 1], np.zeros((0, 3))), [0, 0, 0], True
    ),
    "variance-cancellation": Fault(np.var, ([9999, 10000, 10001],), [-2 / 3, 0, 2 / 3]),
}


def _case(name: str, fault: Fault) -> Case:
    def gradients(*args: Any) -> dict[str, Any]:
        return {mode: grad(fault.f, mode=mode)(*args) for mode in ("reverse", "forward")}

    def body(target: DeviceUnderTest) -> None:
        args = target.put([np.array(arg, np.float32) for arg in fault.args])
        for function in [jit(gradients), gradients][: 1 + target.eager_is_free]:
            for mode, found in function(*args).items():
                target.expect(f"the gradient in {mode} mode", found, fault.gradient)

    return Case(f"faults/{name}", body, fault.quick)


CASES = [_case(name, fault) for name, fault in _FAULTS.items()]
