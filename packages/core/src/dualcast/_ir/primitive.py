"""The interface of a primitive: its rules, and the facts that it declares for the passes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from dualcast._base.types import ArrayType, Shape, Value
from dualcast._ir.axes import AxisMove, Coordinate, Shapes, SharedAxis

#: A primitive's static arguments. Their values are hashable.
Params: TypeAlias = Mapping[str, Any]

#: A tangent or a cotangent for each operand or output. None stands for zero.
Derivatives: TypeAlias = Sequence[Value | None]
#: Maps the outputs' cotangents to the inputs'.
Pullback: TypeAlias = Callable[[Derivatives], Derivatives]

#: What a primitive's ``jvp``, ``vjp`` and ``batch`` give.
Jvp: TypeAlias = tuple[Sequence[Value], Derivatives]
Vjp: TypeAlias = tuple[Sequence[Value], Sequence[bool], Pullback]
Batched: TypeAlias = tuple[Sequence[Value], Sequence[bool]]


class Primitive:
    """An operation that the transforms and the backends know by name.

    Rules take and give flat lists of values, and are written in primitives themselves, so they
    work under any outer transform and higher derivatives need no more rules.

    Besides its rules, a primitive declares facts about its axes, its elements and its selection
    zeros, which the compiler and the analyses read in place of its name. Each default promises
    nothing: leaving a fact out can cost speed or sparsity, but never gives a wrong result.
    """

    #: Goes into the graph being staged even when all of its operands are known.
    lazy = False
    #: Can make an array from scalars or from no operand. It then does so on the current device.
    creates = False
    #: Must run even when nothing uses its outputs.
    effect = False
    #: Its pullback, or an output, may refer to an operand's memory.
    keeps_operands = True
    #: Evaluated by a backend's ``op``. If not, by :meth:`evaluate`.
    on_backend = True
    #: Only annotates a graph: :meth:`expand` removes the annotation, and changes no value.
    transparent = False

    #: The operands from this position on are integer indices. The others are its *data*.
    first_index: int | None = None
    #: Each element of its output is a copy of one element of its data.
    copies_elements = False
    #: On floats, each element of its data is added into one of its output, which starts from -0.0.
    adds_elements = False
    #: Its output is a strided view of its one operand, as :meth:`index_map` describes.
    is_view = False
    #: Its outputs are always new arrays, so a compiled program can return them without a copy.
    allocates = False
    #: A shared axis may stand anywhere in its arrays. If not, :meth:`moved` only has to resize
    #: one and, where the batching rule is derived from it, to insert one in front.
    any_axis_order = False
    #: The reduction that joins the partial results, if it is split along an axis that it reduces.
    combined_by: Primitive | None = None

    #: Sets of operand positions. If no operand in one of the sets is a selection zero (-0.0), then
    #: the output is not one either. See ``_engine/ops/chain.py``.
    computed_if: tuple[tuple[int, ...], ...] = ()
    #: Its pullback may tell a selection zero in a cotangent from 0.0, as ``scale`` does.
    tests_selection_zeros = True

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name

    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        """The types of the outputs. Raises if the operands do not fit."""
        raise NotImplementedError(self.name)

    def shared_axes(self, shapes: Shapes, result: Shape, params: Params) -> list[SharedAxis]:
        """The axes along which it treats each position separately. Any other may be mixed.

        ``result`` is the shape of the first output.
        """
        return []

    def moved(self, params: Params, operand: AxisMove, result: AxisMove) -> Params:
        """The parameters for the same operation after a change to one shared axis.

        The two moves say what happens to that axis in the first operand and in the output.
        """
        raise NotImplementedError(self.name)

    def index_map(self, shape: Shape, params: Params) -> list[Coordinate]:
        """For a view of an operand of this shape: the position that it reads along each axis."""
        raise NotImplementedError(self.name)

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        """The outputs for operands that are not traced."""
        raise NotImplementedError(self.name)

    def jvp(self, primals: Sequence[Value], tangents: Derivatives, params: Params) -> Jvp:
        """The outputs and their tangents. None stands for zero."""
        raise NotImplementedError(self.name)

    def vjp(self, primals: Sequence[Value], active: Sequence[bool], params: Params) -> Vjp:
        """The outputs, which of them depend on the active operands, and the pullback."""
        raise NotImplementedError(self.name)

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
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
