"""Liveness while a nest is written: which memory may be overwritten, and which is free again.

The graph is pure, so a write or a loop's carry may reuse an operand's memory only if nothing reads
the old value later. Otherwise it works on a copy. To move an array, two temporaries swap memory.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from dualcast._base.types import ArrayType, DType, Shape
from dualcast._compiler.nest_ops import SMALL, is_small, size_of
from dualcast._compiler.nests.arrays import (
    Array,
    InMemory,
    InRegisters,
    copy_into,
    loaded,
    local,
    whole,
)
from dualcast._compiler.nests.code import Code
from dualcast._ir import nest
from dualcast._ir.graph import Atom, Var, variables


class Temporaries:
    """The arrays of one nest that are not on the stack. A free one serves the next of its type."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.all: list[Var] = []
        #: Those whose memory may have changed hands.
        self.swapped: set[Var] = set()
        self._free: defaultdict[tuple[int, DType], list[Var]] = defaultdict(list)

    def take(self, size: int, dtype: DType) -> Var:
        if free := self._free[size, dtype]:
            return free.pop()
        self.all.append(Var(ArrayType((size,), dtype)))
        return self.all[-1]

    def give_back(self, array: Var) -> None:
        self._free[size_of(array), array.dtype].append(array)

    def swap(self, first: Var, second: Var) -> None:
        self.swapped.update((first, second))
        self.code.add(nest.Swap(first, second))


class Scope:
    """The values of one graph, as its nodes are lowered in order.

    Args:
        uses: how often each variable will be read. The scope counts them down.
        lent: the arrays of outer scopes that it may overwrite.
    """

    def __init__(
        self, temporaries: Temporaries, uses: Counter[Var], lent: Iterable[Var] = ()
    ) -> None:
        self.code, self._temporaries, self._uses = temporaries.code, temporaries, uses
        self._lent = set(lent)
        self._values: dict[Var, Array] = {}
        #: The arrays that it has taken from the temporaries, and those of them that may be free.
        self._own: set[Var] = set()
        self._loose: list[Var] = []
        #: The live variables that are windows on each array.
        self._holders: defaultdict[Var, dict[Var, None]] = defaultdict(dict)
        #: The current node's operands that it has not consumed.
        self._operands: list[Var] = []
        #: Where values must be stored as soon as they exist: rows of a loop's results.
        self.targets: defaultdict[Var, list[InMemory]] = defaultdict(list)

    def __getitem__(self, atom: Atom) -> Array:
        return self._values[atom] if isinstance(atom, Var) else InRegisters([atom], (), atom.dtype)

    def begin(self, operands: Sequence[Atom]) -> None:
        self._operands = variables(operands)

    def finish(self, outputs: Sequence[Var], values: Sequence[Array]) -> None:
        """Ends a node: defines its outputs, and frees what nothing needs any more."""
        for var, value in zip(outputs, values, strict=True):
            for target in self.targets.get(var, ()):
                if target is not value:
                    copy_into(target, value)
            if self._uses[var]:
                self._define(
                    var, loaded(value) if is_small(var) and not self._is_own(value) else value
                )
        for var in self._operands:
            self._release(var)
        for array in self._loose:
            if array in self._own and not self._holders[array]:
                self._own.remove(array)
                self._temporaries.give_back(array)
        self._operands, self._loose = [], []

    def _is_own(self, x: Array) -> bool:
        """A small array that has just been written to stays in memory, for the next write."""
        return isinstance(x, InMemory) and x.array in self._own and x.size == size_of(x.array)

    def _define(self, var: Var, value: Array) -> None:
        self._values[var] = value
        if isinstance(value, InMemory):
            self._holders[value.array][var] = None

    def _release(self, var: Var) -> None:
        self._uses[var] -= 1
        if not self._uses[var] and isinstance(value := self._values.pop(var), InMemory):
            del self._holders[value.array][var]
            self._loose.append(value.array)

    def new(self, shape: Shape, dtype: DType) -> InMemory:
        """A dense array, which is free after this node unless an output is in it."""
        size = math.prod(shape)
        return local(self.code, shape, dtype) if size <= SMALL else self._temporary(shape, dtype)

    def _temporary(self, shape: Shape, dtype: DType) -> InMemory:
        array = self._temporaries.take(math.prod(shape), dtype)
        self.adopt([array])
        return whole(self.code, array, shape)

    def adopt(self, arrays: Sequence[Var]) -> None:
        self._own.update(arrays)
        self._loose += arrays

    def output(self, var: Var) -> InMemory:
        """Dense memory for a result: where it has to be stored anyway, if there is such a place."""
        return self.targets[var][0] if var in self.targets else self.new(var.shape, var.dtype)

    def copied(self, x: Array) -> InMemory:
        return copy_into(self.new(x.shape, x.dtype), x)

    def consume(self, atom: Atom, *, to_write: bool = False) -> InMemory:
        """An operand in memory that nothing else refers to.

        As a loop's carry it is dense, and on the stack if it is small. ``to_write`` lifts both.
        """
        x, result = self[atom], None
        if isinstance(atom, Var):
            self._operands.remove(atom)
        if isinstance(atom, Var) and isinstance(x, InMemory) and x.fills_its_array:
            suits = to_write or (x.is_dense and not is_small(atom))
            result = x if suits and self._vacate(x.array, Counter([atom])) else None
        new = self._temporary if to_write and atom.shape else self.new
        result = result or copy_into(new(x.shape, x.dtype), x)
        if isinstance(atom, Var):
            self._release(atom)
        return result

    def lend(self) -> list[Var]:
        """The arrays that only the current node's operands need, for its graphs to overwrite."""
        dying, values = Counter(self._operands), map(self.__getitem__, self._operands)
        filled = {x.array: None for x in values if isinstance(x, InMemory) and x.fills_its_array}
        return [array for array in filled if self._vacate(array, dying)]

    def _vacate(self, array: Var, dying: Counter[Var]) -> bool:
        """Moves the values that outlive ``dying`` out of an array, if that beats copying it."""
        staying = [var for var in self._holders[array] if self._uses[var] > dying[var]]
        may_write = array in self._own or array in self._lent
        if not may_write or sum(map(size_of, staying)) >= size_of(array):
            return False
        for var in staying:
            del self._holders[array][var]
            self._define(var, self.copied(self._values[var]))
        return True

    def results(self, atoms: Sequence[Atom]) -> list[Array]:
        """The graph's outputs. Each large one is dense, in an array of its own."""
        self.begin(atoms)
        return [loaded(self[atom]) if is_small(atom) else self.consume(atom) for atom in atoms]

    def deliver(self, atoms: Sequence[Atom], places: Sequence[InMemory]) -> None:
        """Ends the scope, with the graph's outputs moved to these places all at once."""
        results = self.results(atoms)
        arrays = [x.array if isinstance(x, InMemory) else None for x in results]
        for i, place in enumerate(places):
            if (array := arrays[i]) is None:
                copy_into(place, results[i])
            elif array is not place.array:
                self._temporaries.swap(array, place.array)
                arrays = [array if other is place.array else other for other in arrays]
        self.close()

    def close(self, keeping: Sequence[InMemory] = ()) -> list[Var]:
        """Frees the scope's arrays, and gives those of them that are kept."""
        kept = [x.array for x in keeping if x.array in self._own]
        # In a fixed order, so that equal graphs give equal code.
        for array in self._temporaries.all:
            if array in self._own and array not in kept:
                self._temporaries.give_back(array)
        return kept
