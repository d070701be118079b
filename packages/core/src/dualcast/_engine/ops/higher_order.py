"""The primitives that hold graphs or Python callables.

They are declared here so that the compiler can name them. Their rules need the transforms and the
compiler, so ``_control`` supplies them. ``while``, ``scan`` and ``bounded`` share the interface of
``_ir/loops.py`` with the compiler's own loops, ``kernel_while`` and ``blocks``.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MethodType
from typing import TypeVar

from dualcast._base.types import Value
from dualcast._engine.levels import innermost, outside_transforms
from dualcast._ir.graph import Graph
from dualcast._ir.loops import BranchPrimitive, LoopPrimitive
from dualcast._ir.primitive import Params, Primitive

Rules = TypeVar("Rules", bound=type[Primitive])


class HigherOrder(Primitive):
    lazy = True
    on_backend = False

    def __init__(self, name: str, *, effect: bool = False, keeps_operands: bool = True) -> None:
        super().__init__(name)
        self.effect, self.keeps_operands = effect, keeps_operands

    def define(self, rules: Rules) -> Rules:
        """Class decorator: the rules of that class become methods of this primitive."""
        for name in ("infer", "jvp", "vjp", "batch", "masked", "expand"):
            setattr(self, name, MethodType(getattr(rules, name), self))
        self._evaluate = MethodType(rules.evaluate, self)
        return rules

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        if innermost.get() is None:
            return self._evaluate(args, params)
        with outside_transforms():
            return self._evaluate(args, params)


class _WhilePrimitive(HigherOrder, LoopPrimitive):
    pass


class _CondPrimitive(HigherOrder, BranchPrimitive):
    pass


class _ScanPrimitive(HigherOrder, LoopPrimitive):
    allocates = True

    def carries(self, params: Params) -> range:
        return range(params["invariants"], params["invariants"] + params["carries"])

    def rebuilt(
        self, params: Params, graphs: Mapping[str, Graph], invariants: int, carries: int
    ) -> Params:
        return {**params, **graphs, "invariants": invariants, "carries": carries}


class _BoundedPrimitive(HigherOrder, LoopPrimitive):
    """Its carries are inside a graph that is built at run time, so all operands are invariants."""

    def carries(self, params: Params) -> range:
        count = 1 + len(params["family"](1).inputs)
        return range(count, count)


#: ``map(*tables, *elements, kernel=, tables=)``: a scalar graph applied to each element.
#: The first ``tables`` operands are passed whole, for ``gather`` to read single elements from.
#: The others broadcast together, and every output has that shape. All other values in the kernel
#: have no axes. Once ``expand`` has run, a kernel holds only elementwise primitives, ``gather``,
#: ``check`` and ``while`` (whose invariants may include tables).
map_ = HigherOrder("map", keeps_operands=False)

#: ``while(*invariants, *carries, test=, body=)``: both graphs take all operands. ``test`` gives
#: one boolean scalar, and ``body`` the next carries. The outputs are the last carries.
#: ``where``, if given, is the user's line.
while_ = _WhilePrimitive("while")

#: ``scan(*invariants, *carries, *xs, body=, invariants=, carries=, length=, reverse=)``: ``body``
#: takes one row of each of ``xs``, and gives the next carries and one row of each of ``ys``.
#: The outputs are the last carries and ``ys``. With ``unordered=True`` the carries are cotangents,
#: whose terms may be added in any order.
scan = _ScanPrimitive("scan")

#: ``cond(flag, *args, if_true=, if_false=)``: runs one of two graphs on ``args``.
cond = _CondPrimitive("cond")

#: ``call(*args, graph=, kind=)``: ``kind`` is "jit" for a compiled call, "checkpoint" for one whose
#: pullback recomputes it, and "recompute" for that pullback, which the compiler keeps apart.
#: "compiled" is for one with loops so long that the interpreter must not run it either.
#: "rare" is for one that will probably never run, and so is not compiled until it does.
call = HigherOrder("call")
#: The kinds of ``call`` that the compiler does not inline.
APART = "recompute", "rare"

#: ``bounded(count, *args, family=)``: runs the graph ``family(count)``, for a count that is known
#: only at run time. It is how a staged ``while`` is reversed.
bounded = _BoundedPrimitive("bounded")

#: ``custom(*args, rule=, body=)``: a function whose derivative the user has declared.
custom = HigherOrder("custom")

#: ``host(mask, *args, function=)``: Python code that cannot be traced, run on the host.
host = HigherOrder("host")

#: ``all_sum(*args, exchange=, order=)``: each operand's sum over processes, which all wait for it.
all_sum = HigherOrder("all_sum", effect=True, keeps_operands=False)

#: ``check(failed, *details, report=)``: no outputs. The operands broadcast together, and for the
#: first element that failed, ``report(index, *details_there)`` gives the exception to raise.
#: Compiled code looks only at ``failed``; if any is set, the interpreter reruns the graph to raise.
check = HigherOrder("check", effect=True, keeps_operands=False)

#: ``constant(array=)``: a host array, ``array.value``, that a rule put into a derived graph.
#: Its rules need no transform, so they are in ``_engine/stage.py``, which makes these nodes.
constant = HigherOrder("constant")
