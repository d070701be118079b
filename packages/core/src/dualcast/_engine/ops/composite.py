"""Elementwise primitives that no backend needs to know: each is a formula in simpler ones.

They are primitives for the sake of their slopes. The derivative of an approximation is a poor
approximation of the derivative, and that of an exact formula may cancel or overflow.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from dualcast._backend.places import COMPOSED
from dualcast._base.types import Formula, Value
from dualcast._engine.ops.chain import Scalar, Slope, cast
from dualcast._ir.primitive import Params

#: The composites by name, for the compiler.
COMPOSITES: dict[str, Composite] = {}


class Composite(Scalar):
    """An elementwise function of floats. It may be declared first, and given its formula later."""

    formula: Formula

    def __init__(self, name: str) -> None:
        super().__init__(f"special.{name}")  # a library must not take it for a function of its own
        COMPOSITES[self.name] = self
        COMPOSED[self] = lambda *args: self.expand(args, {})[0]

    def define(self, *slopes: Slope | Formula | None) -> Callable[[Formula], Composite]:
        """Decorator: the function is the formula. Nothing differentiates it."""

        def enter(formula: Formula) -> Composite:
            super(Composite, self).__init__(self.name, *slopes)
            self.formula = formula
            return self

        return enter

    def expand(self, args: Sequence[Value], params: Params) -> list[Value]:
        dtype = args[0].dtype
        wide = np.promote_types(dtype, np.float32)
        with np.errstate(all="ignore"):  # both sides of a select are computed
            return [cast(self.formula(*[cast(arg, wide) for arg in args]), dtype)]


def composite(*slopes: Slope | Formula | None) -> Callable[[Formula], Composite]:
    """Decorator: declare and define at once."""
    return lambda formula: Composite(formula.__name__).define(*slopes)(formula)
