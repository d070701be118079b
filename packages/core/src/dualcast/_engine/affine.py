"""Finds the difference of two traced integers where it is a constant, as in ``x[t : t + k]``."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from dualcast._backend.places import on_host
from dualcast._base.scopes import setting
from dualcast._base.types import INDEX, Value
from dualcast._engine.levels import Tracer, staging
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import add, convert
from dualcast._engine.stage import StageLevel, StageValue
from dualcast._ir.graph import Atom, Node, Var

#: Whatever lies more operations back is an unknown, so that a long unrolled loop costs no more.
_DEEPEST = 24


class Difference(NamedTuple):
    value: int
    #: Whether it holds only if no integer narrower than int64 has wrapped around.
    may_wrap: bool


class _Form(NamedTuple):
    """A constant plus multiples of unknowns, which are numbered."""

    constant: int
    terms: frozenset[tuple[int, int]] = frozenset()

    def times(self, factor: int) -> _Form:
        terms = [(unknown, n * factor) for unknown, n in self.terms if factor]
        return _Form(self.constant * factor, frozenset(terms))

    def plus(self, other: _Form) -> _Form:
        terms = dict(self.terms)
        for unknown, n in other.terms:
            terms[unknown] = terms.get(unknown, 0) + n
        kept = [(unknown, n) for unknown, n in terms.items() if n]
        return _Form(self.constant + other.constant, frozenset(kept))


class _Forms:
    """The affine forms of staged values. The same operation on equal forms is the same unknown."""

    def __init__(self) -> None:
        self.may_wrap = False
        self._found: dict[Var, _Form] = {}
        self._numbers: dict[Hashable, int] = {}

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _unknown(self, key: Hashable) -> _Form:
        return _Form(0, frozenset([(self._number(key), 1)]))

    def of(self, atom: Atom, level: StageLevel, depth: int = _DEEPEST) -> _Form:
        if not isinstance(atom, Var):
            is_integer = atom.dtype.kind in "iu"
            return _Form(atom.item()) if is_integer else self._unknown((atom.dtype, atom.tobytes()))
        if atom not in self._found:
            self._found[atom] = self._of_variable(atom, level, depth)
        return self._found[atom]

    def _of_variable(self, var: Var, level: StageLevel, depth: int) -> _Form:
        node = level.producer(var)
        if node is None and type(outer := level.captured_as(var)) is StageValue:
            return self.of(outer.var, outer.level, depth)
        if node is None or not depth or not node.primitive.on_backend:
            return self._unknown(var)
        forms = [self.of(atom, level, depth - 1) for atom in node.inputs]
        types = tuple([(atom.shape, atom.dtype) for atom in node.inputs])
        operation = node.primitive, types, tuple(node.params.items())
        if all(atom.dtype.kind in "iu" for atom in (var, *node.inputs)):
            self.may_wrap |= var.dtype != INDEX
            if (form := self._linear(node, forms, operation)) is not None:
                return form
        return self._unknown((operation, *forms))

    def _linear(self, node: Node, forms: list[_Form], operation: Hashable) -> _Form | None:
        primitive = node.primitive
        if primitive is convert:
            return forms[0]
        if primitive is s.negative:
            return forms[0].times(-1)
        if primitive in (add, s.subtract):
            return forms[0].plus(forms[1].times(1 if primitive is add else -1))
        if primitive is s.multiply:
            factor, other = sorted(forms, key=lambda form: len(form.terms))
            return None if factor.terms else other.times(factor.constant)
        if primitive.is_view:  # as between the batch axes of nested vmaps
            terms = [(self._number((operation, unknown)), n) for unknown, n in forms[0].terms]
            return _Form(forms[0].constant, frozenset(terms))
        return None


def constant_difference(a: Value, b: Value) -> Difference | None:
    """``a - b`` for int64 scalars, if it is the same in every run and throughout every batch."""
    with setting(staging, None), np.errstate(over="ignore"):  # outer values are left outside a loop
        gap = s.subtract(a, b)
    while isinstance(gap, Tracer) and (inner := gap.stored()) is not None:
        gap = inner
    if type(gap) is StageValue:
        forms = _Forms()
        form = forms.of(gap.var, gap.level)
        return None if form.terms else Difference(form.constant, forms.may_wrap)
    if isinstance(gap, Tracer):
        return None
    values = np.unique(on_host(gap))
    return Difference(int(values[0]), may_wrap=False) if len(values) == 1 else None
