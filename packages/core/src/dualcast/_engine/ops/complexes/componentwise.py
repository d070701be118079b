"""The primitives that act on the real and the imaginary part separately."""

from __future__ import annotations

import functools
from typing import Any

from dualcast._base.types import Value, is_complex
from dualcast._engine.complex_pairs import paired, parts
from dualcast._engine.levels import on_complex
from dualcast._engine.ops import scalar, structure
from dualcast._engine.ops.chain import add, select
from dualcast._engine.ops.op import Op

_LINEAR = [x for x in vars(structure).values() if isinstance(x, structure.LinearOp)]
_SCALAR = [add, select, scalar.subtract, scalar.negative, scalar.stop_gradient, scalar.rint]


def _each_part(primitive: Op, *args: Value, **params: Any) -> Value:
    """Operands that are not complex are indices or conditions, and serve both parts."""
    both = [parts(x) if is_complex(x) else (x, x) for x in args]
    return paired(*[primitive(*operands, **params) for operands in zip(*both)])


for _primitive in (*_LINEAR, *_SCALAR):
    on_complex(_primitive)(functools.partial(_each_part, _primitive))
