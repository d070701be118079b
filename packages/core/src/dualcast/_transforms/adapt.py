"""``adapt``: differentiating code that cannot be edited."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from dualcast._base.trees import flatten
from dualcast._base.wrapper import Liftable, Recipe, call_user
from dualcast._engine.levels import Level, innermost
from dualcast._engine.placement import portable, returned
from dualcast._engine.state.interrupts import recovering
from dualcast._python.adapt.hooks import adapted, require_supported_python
from dualcast._transforms.derivatives.duals import Dual


class _Adapted(Liftable):
    #: The lifter models ``math`` and NumPy itself, so it reads the original.
    _lift_as = "unwrapped"

    def _recipe(self) -> Recipe:
        return adapt, (self._function,)

    @recovering
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        run = functools.partial(portable(call_user), adapted(self._function), *args, **kwargs)
        if innermost.get() is not None or not _holds_dual((args, kwargs)):
            return run()
        with Level():  # under any level, np.zeros gives a handle, which can hold a dual number
            result = run()
        return returned(result)


def _holds_dual(tree: Any) -> bool:
    return any(isinstance(leaf, Dual) for leaf in flatten(tree)[0])


def adapt(f: Callable[..., Any]) -> Callable[..., Any]:
    """``f``, with the NumPy and ``math`` that it and its helpers call made differentiable.

    Inside it ``np.zeros(n)[i] = t``, ``np.array([t, u])``, ``math.exp(t)`` and ``float(t)`` keep
    the derivative. Helpers are adapted as they are called: functions of any module, methods,
    properties, operators, classes, callable objects and partials.

    Nothing of the original is changed or copied but its bytecode. The function reads and writes
    its own globals, closure variables and objects, and other threads may call it meanwhile.
    """
    require_supported_python()
    return f if isinstance(f, _Adapted) else _Adapted(f, "adapt")
