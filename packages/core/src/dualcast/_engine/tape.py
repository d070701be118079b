"""Reverse mode: record each operation in a flat list, then walk the list backwards.

This is the hot path of eager code, so elementwise operations are recorded as bare tuples, and
are swept with plain array arithmetic when no outer transform needs to see the sweep.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from dualcast._backend.registry import backend_of, op_for
from dualcast._base.lists import compact
from dualcast._base.types import ArrayType, Value, type_of
from dualcast._engine.cotangents import added_at, added_to_slice
from dualcast._engine.in_place import (
    is_costly_to_copy,
    is_small_part,
    is_unshared,
    largest_host_array,
    replacing,
)
from dualcast._engine.levels import Level, PrimalTracer, bind, staging
from dualcast._engine.ops.chain import ONE, Scalar, add, convert
from dualcast._engine.ops.collective_rounds import NotTentatively, tentative
from dualcast._engine.ops.scalar import absolute, hypot, square
from dualcast._engine.ops.structure import as_index, gather, put, slice_, unbroadcast, update
from dualcast._engine.snapshots import SMALL_BYTES, Snapshots, private, unrepeated
from dualcast._ir.primitive import Derivatives, Params, Primitive, Pullback

_HOST = (np.ndarray, np.generic)
#: The operations that even the fast paths report to the level's watch.
MAGNITUDES = frozenset([absolute, hypot, square])
#: Up to this size, adding a whole array is quicker than the dozen primitives that add a part.
_DENSE_BYTES = 1 << 17


class TapeValue(PrimalTracer):
    __slots__ = ("slot",)
    fields = ("primal",)
    level: TapeLevel

    def __init__(self, level: TapeLevel, primal: Value, slot: int) -> None:
        self.level, self.shape, self.dtype = level, primal.shape, primal.dtype
        self.primal, self.slot = primal, slot


class _Borrowed(TapeValue):
    """A large input that is still the user's own array. It is copied only if it must be kept."""

    __slots__ = ()


class _TapeEntry(NamedTuple):
    """Any operation but an elementwise one. Its outputs take this slot and the next ones."""

    primitive: Primitive
    params: Params
    pullback: Pullback
    sources: list[tuple[int, ArrayType] | None]
    outputs: int
    #: The operands that are indices.
    indices: Sequence[Value]


class TapeLevel(Level):
    name = "reverse-mode differentiation"
    differentiates = allows_overwriting = True

    def __init__(self) -> None:
        super().__init__()
        # Slot i holds what made value i: None, a _TapeEntry, or for an elementwise operation
        # (edges, (output, *operands)), an edge being (slot, slope, shape to sum to or None).
        self.entries: list[Any] = []
        #: Everything so far is a host array, with no outer transform: the fast paths apply.
        self.direct = staging.get() is None
        self._snapshots = Snapshots()
        self._ufuncs: dict[Scalar, Callable[..., Value]] = {}

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        self._snapshots = Snapshots()

    def input(self, value: Value) -> TapeValue:
        if isinstance(value, np.ndarray) and value.nbytes > SMALL_BYTES:
            return _Borrowed(self, value, self._record(value, None).slot)
        return self._record(private(value), None)

    def _record(self, out: Value, entry: Any) -> TapeValue:
        if not isinstance(out, _HOST):
            self.direct = False
        self.entries.append(entry)
        return TapeValue(self, out, len(self.entries) - 1)

    def _operand(self, arg: Value, keep: bool) -> Value:
        """The primal of an operand. If the tape keeps it, a copy that the user cannot change."""
        if not self.owns(arg):
            return self._snapshots.take(arg) if keep else arg
        if keep and type(arg) is _Borrowed:
            arg.primal, arg.__class__ = private(arg.primal), TapeValue  # type: ignore[assignment]
        return arg.primal

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> list[Value]:
        if self.watch and (taken := self.watch.intercept(primitive, args, params)) is not None:
            return taken
        keeps, first = primitive.keeps_operands, primitive.first_index
        primals = [self._operand(arg, keeps) for arg in args]
        indices = primals[first:] if first else ()
        if first and not keeps:  # a pullback keeps the indices, even if it needs none of the data
            indices = primals[first:] = [*map(self._snapshots.take, indices)]
        if isinstance(primitive, Scalar) and primitive is not convert:
            return [self._elementwise(primitive, args, primals)]
        sources = [(arg.slot, type_of(arg)) if self.owns(arg) else None for arg in args]
        outs, live, pullback = primitive.vjp(primals, [s is not None for s in sources], params)
        if not any(live):
            return list(outs)
        entry = _TapeEntry(primitive, params, pullback, sources, len(outs), indices)
        traced = [self._record(out, None if i else entry) for i, out in enumerate(outs)]
        return [value if flag else value.primal for value, flag in zip(traced, live)]

    def _elementwise(self, row: Scalar, args: Sequence[Value], primals: list[Value]) -> Value:
        (out,) = bind(row, primals, {})
        edges = [
            (arg.slot, slope, None if arg.shape == out.shape else arg.shape)
            for arg, slope in zip(args, row.slopes)
            if slope is not None and self.owns(arg)
        ]
        if not edges:
            return out
        return self._record(out, (edges, (out, *primals) if row.keeps_operands else ()))

    def _ufunc(self, row: Scalar) -> Callable[..., Value]:
        function = self._ufuncs[row] = op_for(backend_of([]), row)
        return function

    def unary(self, row: Scalar, a: TapeValue) -> TapeValue:
        """The fast path for a differentiable elementwise primitive on a ``direct`` tape."""
        x, entries = a.primal, self.entries
        if row in MAGNITUDES and self.watch:
            self.watch.intercept(row, (a,), {})
        out = (self._ufuncs.get(row) or self._ufunc(row))(x)
        entries.append((((a.slot, row.slopes[0], None),), (out, x)))
        return TapeValue(self, out, len(entries) - 1)

    def binary(self, row: Scalar, a: Value, b: Value) -> TapeValue:
        """The same for two operands: this tape's values of one type, or one and a NumPy scalar."""
        first, second = row.slopes
        edges: tuple[Any, ...]
        if type(b) is not TapeValue:
            x, y, edges = a.primal, b, ((a.slot, first, None),)
        elif type(a) is not TapeValue:
            x, y, edges = a, b.primal, ((b.slot, second, None),)
        else:
            x, y, edges = a.primal, b.primal, ((a.slot, first, None), (b.slot, second, None))
        if (a is b or row is hypot) and self.watch:
            self.watch.intercept(row, (a, b), {})
        out = (self._ufuncs.get(row) or self._ufunc(row))(x, y)
        entries = self.entries
        entries.append((edges, (out, x, y) if row.keeps_operands else ()))
        return TapeValue(self, out, len(entries) - 1)

    def pull(
        self, outs: Sequence[Value], cts: Derivatives, inputs: Sequence[TapeValue]
    ) -> list[Value | None]:
        """The cotangents of ``inputs``, given those of ``outs``. It may be called again."""
        seeds = [(o.slot, ct) for o, ct in zip(outs, cts) if ct is not None and self.owns(o)]
        with np.errstate(all="ignore"):
            if (
                self.direct
                and staging.get() is None
                and all(isinstance(s[1], _HOST) for s in seeds)
            ):
                # Selection zeros make a difference only where the plain sweep gives NaN.
                sweep, outer = _PlainSweep(self.entries, seeds), tentative.set(True)
                try:
                    results = sweep.run(inputs)
                    if not sweep.gave_up and not any(map(_has_nan, compact(results))):
                        return results
                except NotTentatively:
                    pass
                finally:
                    tentative.reset(outer)
            return _Sweep(self.entries, seeds).run(inputs)


def _has_nan(array: Value) -> bool:
    return bool(array.size and np.isnan(array.max()))


class _Sweep:
    """One backward pass, in primitives."""

    plain = False
    gave_up = False
    #: Whether an elementwise rule has run yet.
    multiplied = False

    def __init__(self, entries: list[Any], seeds: Sequence[tuple[int, Value]]) -> None:
        self.entries = entries
        self.cts: list[Value | None] = [None] * len(entries)
        for slot, ct in seeds:
            self.accumulate(slot, ct)

    def accumulate(self, slot: int, term: Value) -> None:
        total = self.cts[slot]
        self.cts[slot] = term if total is None else add(total, term)

    def run(self, inputs: Sequence[TapeValue]) -> list[Value | None]:
        entries, cts, plain = self.entries, self.cts, self.plain
        for slot in range(len(entries) - 1, -1, -1):
            entry = entries[slot]
            if type(entry) is not tuple:
                if entry is not None:
                    self.pull_entry(slot, entry)
                    if self.gave_up:
                        break
                continue
            ct, cts[slot] = cts[slot], None
            if ct is None:
                continue
            edges, values = entry
            self.multiplied = True
            for source, slope, shape in edges:
                if slope is ONE:
                    term = ct
                else:
                    term = slope.times_plainly(ct, values) if plain else slope.times(ct, values)
                if shape is not None:
                    term = unbroadcast(term, shape)
                total = cts[source]
                if total is None:
                    cts[source] = term
                else:
                    cts[source] = total + term if plain else add(total, term)
        return [cts[value.slot] for value in inputs]

    def pull_entry(self, slot: int, entry: _TapeEntry) -> None:
        cts, outputs = self.cts, slice(slot, slot + entry.outputs)
        if cts[slot] is None and all(ct is None for ct in cts[outputs]):
            return
        terms: Derivatives = ()
        if entry.primitive in (update, put) and is_costly_to_copy(cts[slot]):
            terms = replacing(getitem, cts, slot, lambda ct: entry.pullback([ct]))
        elif not (entry.primitive in (slice_, gather) and self.add_read(cts[slot], entry)):
            terms = entry.pullback(cts[outputs])
        cts[outputs] = [None] * entry.outputs
        for source, term in zip(entry.sources, terms):
            if source is not None and term is not None:
                assert type_of(term) == source[1], (
                    f"the rule of {entry.primitive} gave a {type_of(term)} for a {source[1]}"
                )
                self.accumulate(source[0], term)

    def add_read(self, ct: Value, entry: _TapeEntry) -> bool:
        """Add the cotangent of a small part to that of its host array. False for any other read.

        A loop over ``x[i]`` would be quadratic if each step made a whole array of zeros.
        """
        assert entry.sources[0] is not None
        cts, (source, whole) = self.cts, entry.sources[0]
        if staging.get() is not None or largest_host_array(cts[source]) <= _DENSE_BYTES:
            return False
        if not is_small_part(math.prod(ct.shape), whole.size):
            return False
        if entry.primitive is slice_:
            cts[source] = replacing(getitem, cts, source, added_to_slice, ct, entry.params["key"])
        else:
            cts[source] = replacing(getitem, cts, source, added_at, ct, entry.indices)
        return True


class _PlainSweep(_Sweep):
    """One backward pass on host arrays, which ignores selection zeros."""

    plain = True

    def __init__(self, entries: list[Any], seeds: Sequence[tuple[int, Value]]) -> None:
        #: The totals that ``add_slice`` has had to itself, so that it counts no references again.
        self.owned: dict[int, Value] = {}
        super().__init__(entries, seeds)

    def accumulate(self, slot: int, term: Value) -> None:
        if isinstance(term, _HOST):
            super().accumulate(slot, term)
        else:  # a custom rule brought in a value from an outer transform
            self.gave_up = True

    def as_computed(self, ct: Value | None) -> Value | None:
        """A cotangent with -0.0 turned into 0.0, for a rule that tests for selection zeros.

        A plain product can give -0.0 by chance, which that rule would misread.
        """
        if ct is None or not self.multiplied:
            return ct
        if isinstance(ct, np.ndarray) and 0 in ct.strides:
            return np.broadcast_to(unrepeated(ct) + 0.0, ct.shape)
        return ct + 0.0

    def pull_entry(self, slot: int, entry: _TapeEntry) -> None:
        cts = self.cts
        self.owned.pop(slot, None)
        if entry.primitive is slice_:
            if cts[slot] is not None:
                self.add_slice(cts[slot], entry)
                cts[slot] = None
            return
        if entry.primitive.tests_selection_zeros:
            outputs = slice(slot, slot + entry.outputs)
            cts[outputs] = map(self.as_computed, cts[outputs])
        super().pull_entry(slot, entry)

    def add_slice(self, ct: Value, entry: _TapeEntry) -> None:
        """The commonest step of a loop, for which NumPy's ``+=`` is the quickest at any size."""
        assert entry.sources[0] is not None
        cts, (source, (shape, dtype)) = self.cts, entry.sources[0]
        if source not in self.owned or self.owned[source] is not cts[source]:
            if not is_unshared(getitem, cts, source):
                old = cts[source]
                cts[source] = np.zeros(shape, dtype) if old is None else np.array(old, order="C")
            self.owned[source] = cts[source]
        self.owned[source][as_index(entry.params["key"])] += ct

    def add_read(self, ct: Value, entry: _TapeEntry) -> bool:
        assert entry.sources[0] is not None
        self.owned.pop(entry.sources[0][0], None)  # it would count as a second reference
        return super().add_read(ct, entry)
