"""What every primitive provides."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from dualcast._base.types import ArrayType, Value

#: A primitive's static arguments. Their values are hashable.
Params: TypeAlias = Mapping[str, Any]

#: Maps the outputs' cotangents to the inputs'. None stands for zero on both sides.
Pullback: TypeAlias = Callable[[Sequence[Value | None]], Sequence[Value | None]]


class Primitive:
    """An operation that the transforms and the backends know by name.

    Rules take and give flat lists of values, and are written in primitives themselves, so they
    work under any outer transform and higher derivatives need no more rules.
    """

    #: Goes into the graph being staged even when all of its operands are known.
    lazy = False
    #: Makes an array from scalars or from nothing, and then does so on the current device.
    creates = False
    #: Must run even when nothing uses its outputs.
    effect = False
    #: Its pullback, or an output, may refer to an operand's memory.
    keeps_operands = True
    #: Evaluated by a backend's ``op``. If not, by :meth:`evaluate`.
    on_backend = True
    #: Only annotates a graph, and computes nothing: :meth:`expand` removes it.
    transparent = False

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name

    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        """The types of the outputs. Raises if the operands do not fit."""
        raise NotImplementedError(self.name)

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        """The outputs for operands that are not traced."""
        raise NotImplementedError(self.name)

    def jvp(
        self, primals: Sequence[Value], tangents: Sequence[Value | None], params: Params
    ) -> tuple[Sequence[Value], Sequence[Value | None]]:
        """The outputs and their tangents. None stands for zero."""
        raise NotImplementedError(self.name)

    def vjp(
        self, primals: Sequence[Value], active: Sequence[bool], params: Params
    ) -> tuple[Sequence[Value], Sequence[bool], Pullback]:
        """The outputs, which of them depend on the active operands, and the pullback."""
        raise NotImplementedError(self.name)

    def batch(
        self, args: Sequence[Value], batched: Sequence[bool], params: Params
    ) -> tuple[Sequence[Value], Sequence[bool]]:
        """The outputs when the flagged operands have an extra first axis, and their flags."""
        raise NotImplementedError(self.name)

    def masked(self, mask: Value, args: Sequence[Value], params: Params) -> list[Value] | None:
        """The outputs, computed so that nothing raises or loops for ever unless ``mask`` holds.

        ``mask`` is a boolean scalar. None means that the primitive is harmless as it is.
        """
        return None

    def expand(self, args: Sequence[Value], params: Params) -> list[Value] | None:
        """The outputs from simpler primitives, for the compiler. None keeps the primitive."""
        return None
