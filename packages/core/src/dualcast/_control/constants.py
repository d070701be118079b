"""Rules for ``constant``, an array that a graph holds."""

from __future__ import annotations

from collections.abc import Sequence

from dualcast._backend.places import placed
from dualcast._base.types import ArrayType, Value
from dualcast._engine.ops.higher_order import constant
from dualcast._ir.primitive import Params, Primitive


@constant.define
class _ConstantRules(Primitive):
    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        return [ArrayType(params["array"].value.shape, params["array"].value.dtype)]

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        return [placed(params["array"].value)]
