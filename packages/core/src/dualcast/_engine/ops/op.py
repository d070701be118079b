"""The base class of the primitives with one output, and mixins for common uses of axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dualcast._base.types import ArrayType, Shape, Value
from dualcast._engine.levels import Tracer, bind
from dualcast._ir.axes import AxisMove, Shapes, SharedAxis, kept_axes, same_axes
from dualcast._ir.primitive import Derivatives, Jvp, Params, Primitive, Vjp


class WithoutDerivative(Primitive):
    """Its outputs are constants under both modes of differentiation."""

    def jvp(self, primals: Sequence[Value], tangents: Derivatives, params: Params) -> Jvp:
        outs = bind(self, primals, params)
        return outs, [None] * len(outs)

    def vjp(self, primals: Sequence[Value], active: Sequence[bool], params: Params) -> Vjp:
        outs = bind(self, primals, params)
        return outs, [False] * len(outs), lambda _: [None] * len(active)


class Op(WithoutDerivative):
    """A primitive with one output, applied by calling it. By default it has no derivative."""

    #: A hook for calls that involve a magnitude (see ``magnitudes.py``). The call then returns
    #: ``afterwards(primitive, out, args, params)`` for a traced ``out``. A graph's replay skips it.
    afterwards: Callable[..., Value] | None = None
    #: Its output is a magnitude, so it calls ``afterwards`` whatever the operands are.
    is_length = False

    def __call__(self, *args: Value, **params: Any) -> Value:
        out = bind(self, args, params)[0]
        return out if self.afterwards is None else self._followed(out, args, params)

    def _followed(self, out: Value, args: Sequence[Value], params: Params) -> Value:
        for arg in args:
            if self.is_length or hasattr(arg, "magnitude"):
                hook: Any = self.afterwards
                return hook(self, out, args, params) if isinstance(out, Tracer) else out
        return out


class AxisOp(Op):
    """Works along the one axis that its parameter ``axis`` names, and shares the others."""

    def shared_axes(self, shapes: Shapes, result: Shape, params: Params) -> list[SharedAxis]:
        # ``windows`` adds a last axis, and ``fold`` removes it.
        return same_axes(len(shapes), min(len(shapes[0]), len(result)), but=params["axis"])

    def moved(self, params: Params, operand: AxisMove, result: AxisMove) -> Params:
        return {**params, "axis": operand.renumbered(params["axis"])}


class ShapeOp(Op):
    """Its parameter ``shape`` is the shape of its output."""

    def moved(self, params: Params, operand: AxisMove, result: AxisMove) -> Params:
        return {**params, "shape": result.applied(params["shape"], result.length)}


class ReductionOp(Op):
    """Drops the sorted ``axes`` of its operand, by an associative and commutative operation."""

    any_axis_order = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.combined_by = self

    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        shape = tuple([n for axis, n in enumerate(types[0].shape) if axis not in params["axes"]])
        return [ArrayType(shape, types[0].dtype)]

    def shared_axes(self, shapes: Shapes, result: Shape, params: Params) -> list[SharedAxis]:
        reduced = [SharedAxis((axis,), None) for axis in params["axes"]]
        return reduced + kept_axes(len(shapes[0]), params["axes"])

    def moved(self, params: Params, operand: AxisMove, result: AxisMove) -> Params:
        return {"axes": tuple(sorted(map(operand.renumbered, params["axes"])))}
