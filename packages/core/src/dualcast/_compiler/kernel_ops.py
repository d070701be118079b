"""The primitives that only the compiler makes, and what kernels can compute at what cost."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from dualcast._base.lists import pick
from dualcast._base.types import ArrayType, DType, Shape, Value
from dualcast._compiler.math import definition
from dualcast._engine.ops.chain import Scalar
from dualcast._engine.ops.magnitudes import CONSTANTS
from dualcast._engine.ops.reductions import max_, min_
from dualcast._engine.ops.structure import gather, sum_
from dualcast._engine.snapshots import private
from dualcast._ir.axes import AxisMove, Shapes, SharedAxis, broadcast_axes
from dualcast._ir.graph import Graph, Node
from dualcast._ir.loops import LoopPrimitive
from dualcast._ir.primitive import Params, Primitive


class _KernelWhile(LoopPrimitive):
    needs_carry = True  # only its outputs tell the shape that it runs over

    def shared_axes(self, shapes: Shapes, result: Shape, params: Params) -> list[SharedAxis]:
        elements = [() if var.shape else s for s, var in zip(shapes, params["body"].inputs)]
        return broadcast_axes(elements, len(result))

    def moved(self, params: Params, operand: AxisMove, result: AxisMove) -> Params:
        return params


class _FailIf(Primitive):
    effect = True

    def shared_axes(self, shapes: Shapes, result: Shape, params: Params) -> list[SharedAxis]:
        return broadcast_axes(shapes, len(shapes[0]))


#: ``kernel_while(*invariants, *carries, test=, body=)``: a scalar ``while`` for each element. An
#: operand is a table if the graphs' input for it has axes. The others broadcast together.
kernel_while = _KernelWhile("kernel_while")

#: ``fail_if(failed)``: a ``check`` without its details.
fail_if = _FailIf("fail_if")

#: ``assemble(*parts, keys=, waves=)``: a new array, with each part written at its key.
#: Parts with the same number in ``waves`` do not overlap, and higher numbers are written later.
#: With ``strides=`` it is a view into a larger array, and nothing in the graph reads it.
assemble = Primitive("assemble")


class _Blocks(LoopPrimitive):
    on_backend, allocates = False, True

    def carries(self, params: Params) -> range:
        invariants = params["axes"].count(None)
        return range(invariants, invariants)

    def narrowed(
        self,
        params: Params,
        graphs: Mapping[str, Graph],
        operands: Sequence[bool],
        outputs: Sequence[bool],
    ) -> Params:
        return {**params, **graphs, "axes": tuple(pick(params["axes"], [*operands, *outputs]))}


#: ``blocks(*invariants, *xs, body=, last=, count=, axes=)``: ``body`` on ``count`` independent
#: blocks. ``axes`` has an item for each operand and output: the axis of which a block has as many
#: positions as in ``body``; None for an invariant, which each block gets whole; or "stacked" for an
#: output with a row for each block. ``last``, if any, is the graph for a shorter last block.
blocks = _Blocks("blocks")

#: ``times(t, p)``: ``scale(t, p + 0.0)``, which needs to test only ``t`` for a selection zero.
times = Scalar("times", None, None, computed_if=((0,),))


class _Copy(Primitive):
    """``copy(x)``: a dense array that shares no memory with ``x``."""

    on_backend, allocates = False, True

    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        return list(types)

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        return [private(args[0])]


copy = _Copy("copy")

#: The reductions that a kernel can write.
REDUCTIONS = frozenset({sum_, max_, min_})

# What every kernel backend lowers itself, by the kind of the first operand.
_ANY = "add multiply maximum minimum absolute equal not_equal less less_equal select convert"
_NUMBERS = f"{_ANY} subtract negative square sign bitcast"
_BITS = "bitwise_and bitwise_or bitwise_xor invert"
_INTEGERS = f"{_NUMBERS} {_BITS} left_shift right_shift floor_divide remainder fmod"
_FLOATS = f"{_NUMBERS} divide copysign sqrt floor ceil trunc rint scale times fma muladd libm"
_BASIC = {
    "b": frozenset(f"{_ANY} {_BITS}".split()),
    "i": frozenset(_INTEGERS.split()),
    "u": frozenset(_INTEGERS.split()),
    "f": frozenset(f"{_FLOATS} isnan isinf isfinite signbit".split()),
}

# Costs, in simple vector operations.
LOAD_COST, GATHER_COST, FUNCTION_COST, LOOP_COST = 2, 10, 24, 300
_COSTS = {"divide": 5, "sqrt": 6, "scale": 4, "times": 3, "libm": 200}
_COSTS |= dict.fromkeys(["floor_divide", "remainder", "fmod"], 40)


def is_basic(name: str, dtype: DType) -> bool:
    return name in _BASIC.get(dtype.kind, ())


def basic_cost(name: str) -> int:
    return _COSTS.get(name, 1)


def cost_of(node: Node) -> int:
    """The cost of one element of a node that :func:`is_elementwise`."""
    if node.primitive is kernel_while:
        return LOOP_COST
    if node.primitive is gather:
        return GATHER_COST
    if node.primitive in CONSTANTS:
        return 0
    name = node.primitive.name
    return basic_cost(name) if is_basic(name, node.inputs[0].dtype) else FUNCTION_COST


def holds(dtypes: Collection[DType], node: Node) -> bool:
    """Whether all of a node's operands and outputs are of these dtypes."""
    return all(atom.dtype in dtypes for atom in (*node.inputs, *node.outputs))


def is_elementwise(node: Node) -> bool:
    """Whether a kernel can compute each element of the node's outputs by itself."""
    primitive = node.primitive
    if not isinstance(primitive, Scalar):
        return primitive is kernel_while or primitive is gather
    dtype = node.inputs[0].dtype
    return is_basic(primitive.name, dtype) or definition(primitive.name, dtype) is not None


def table_flags(node: Node) -> list[bool]:
    """For each operand of an elementwise node, whether it is read whole, by ``gather``."""
    if node.primitive is kernel_while:
        return [bool(var.shape) for var in node.params["body"].inputs]
    return [i == 0 and node.primitive is gather for i in range(len(node.inputs))]


def is_literal(value: Value, number: float) -> bool:
    """Whether a value is a literal equal to this number. 0.0 and -0.0 count as different."""
    if not isinstance(value, np.generic) or value != number:
        return False
    return value.dtype.kind != "f" or bool(np.signbit(value) == np.signbit(number))
