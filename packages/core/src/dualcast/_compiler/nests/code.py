"""Writes the statements of a nest. Arithmetic is staged as usual, on scalar tracers."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from dualcast._base.types import INDEX, ArrayType, DType, Shape, Value
from dualcast._compiler.math.primitives import libm
from dualcast._compiler.nests.intervals import Intervals
from dualcast._compiler.nests.zero_flags import ZeroFlags
from dualcast._compiler.simplify.rewrite import Rewriter
from dualcast._engine.ops.chain import Scalar
from dualcast._engine.ops.scalar import subtract
from dualcast._engine.stage import StageValue
from dualcast._ir import nest
from dualcast._ir.graph import Atom, Var, variables
from dualcast._ir.kernel import Compute
from dualcast._ir.primitive import Params, Primitive
from dualcast._ir.routine import Steps

_SAME_NAME = "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh cbrt hypot erf erfc lgamma"
#: On one number at a time, the C library's tables are quicker than the kernels' polynomials.
_IN_LIBM = {
    **{name: name for name in (*_SAME_NAME.split(), "fmod")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "power": "pow",
}


class Code(Rewriter):
    """The level that stages a nest. A value can be used until the block that made it ends."""

    def __init__(self, dtypes: Collection[DType]) -> None:
        super().__init__(dtypes, in_kernel=True)
        self._block: list[nest.Statement] = []
        #: The steps that it runs, and their cursors.
        self.bodies: list[Steps] = []
        self.cursors: list[Var] = []
        #: Whether ``range`` and ``indices`` repeat their body in Python, and write no loop.
        self.unrolls = False
        self.intervals, self.flags = Intervals(), ZeroFlags(self._algebra.computed_part)
        self._is_in_rule = False

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> list[Value]:
        assert isinstance(primitive, Scalar)
        if (decided := self.intervals.simpler(primitive, args)) is not None:
            return [decided]
        outer, self._is_in_rule = self._is_in_rule, True
        if not outer and self.flags.involves(primitive, args):
            out = self.flags.result(primitive, args)
        else:
            (out,) = super().process(primitive, args, params)
        self._is_in_rule = outer
        self.intervals.follow(primitive, args, out)
        return [out]

    def expanded(self, row: Scalar, args: Sequence[Value]) -> Value:
        if row.name in _IN_LIBM:
            return libm(*args, function=_IN_LIBM[row.name])
        return super().expanded(row, args)

    def register(self, dtype: DType) -> StageValue:
        return StageValue(self, Var(ArrayType((), dtype)))

    def value(self, x: Value) -> Value:
        """Positions and sizes are Python ints for as long as they are known."""
        return np.int64(x) if isinstance(x, int) else x

    def scalar(self, x: Value) -> Atom:
        """A value as an operand of a statement."""
        return self.atom(self.value(x))

    def add(self, statement: nest.Statement) -> None:
        self._flush()
        self._block.append(statement)

    def run(self, steps: Steps, cursors: Sequence[tuple[Var, nest.Element]]) -> None:
        self.add(nest.Run(len(self.bodies), tuple(cursors)))
        self.bodies.append(steps)
        self.cursors += [array for array, _ in cursors]

    def _flush(self) -> None:
        self._block += [
            Compute(n.outputs[0], n.primitive.name, n.inputs, n.params.get("function", ""))
            for n in self.nodes
        ]
        self.nodes.clear()

    @contextlib.contextmanager
    def block(self) -> Iterator[list[nest.Statement]]:
        """Collects what is written meanwhile in a list, and not in the current block."""
        self._flush()
        outer, self._block = self._block, []
        with _forgetting(self._known), _forgetting(self.flags):
            yield self._block
        self._flush()
        self._block = outer

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.block() as body:
            yield
        self.add(nest.If(self.scalar(condition), tuple(body)))

    @contextlib.contextmanager
    def unless_unselected(self, term: Value) -> Iterator[Value]:
        """Skips adding a likely selection zero. LLVM then skips the work that leads to it too."""
        parts = self.flags.get(term.var) if isinstance(term, StageValue) else None
        if parts is None or not parts.is_likely:
            yield term
            return
        with self.when(~parts.unselected):
            yield parts.number + 0.0

    @contextlib.contextmanager
    def loop(self, trips: Value, estimate: int) -> Iterator[Value]:
        index = self.register(INDEX)
        self.intervals[index.var] = 0, max(self.intervals.of(self.value(trips))[1] - 1, 0)
        with self.block() as body:
            yield index
        self.add(nest.For(index.var, self.scalar(trips), tuple(body), estimate))

    def range(self, start: Value, stop: Value, estimate: int = 4) -> Iterator[Value]:
        """For a Python ``for`` statement, whose body then becomes that of a loop."""
        is_known = isinstance(start, int) and isinstance(stop, int)
        if is_known and (self.unrolls or stop - start < 2):
            yield from range(start, stop)
        else:
            trips = stop - start if is_known else subtract(stop, start)
            with self.loop(trips, trips if is_known else estimate) as index:
                yield index + start

    def indices(self, shape: Shape) -> Iterator[tuple[Value, ...]]:
        """The same over every position of an array, in C order."""
        if not shape:
            yield ()
            return
        for first in self.range(0, shape[0]):
            for rest in self.indices(shape[1:]):
                yield first, *rest

    @contextlib.contextmanager
    def unrolling(self, unrolls: bool) -> Iterator[None]:
        outer, self.unrolls = self.unrolls, unrolls
        yield
        self.unrolls = outer

    def size(self, value: int) -> Value:
        out = self.register(INDEX)
        self.add(nest.Size(out.var, value))
        return out


@contextlib.contextmanager
def _forgetting(notes: dict[Any, Any]) -> Iterator[None]:
    """The registers of a block do not outlive it, and so neither may the notes about them."""
    count = len(notes)
    yield
    while len(notes) > count:
        notes.popitem()


def without_unused(block: Sequence[nest.Statement], needed: set[Var]) -> nest.Block:
    """Dead-code elimination of registers. ``needed`` has those read later, and gains more."""
    kept: list[nest.Statement] = []
    for s in reversed(block):
        if isinstance(s, (Compute, nest.Read, nest.Size)) and s.out not in needed:
            continue
        needed.update(variables(nest.operands(s)))
        if isinstance(s, nest.If):
            then, otherwise = (without_unused(side, needed) for side in nest.blocks(s))
            s = s._replace(then=then, otherwise=otherwise)
        elif isinstance(s, (nest.For, nest.While)):
            s = s._replace(body=without_unused(s.body, needed))
        if isinstance(s, nest.While):
            s = s._replace(head=without_unused(s.head, needed))
        kept.append(s)
    return tuple(kept[::-1])
