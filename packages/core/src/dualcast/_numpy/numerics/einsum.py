"""``einsum``: a sequence of pairwise products, each a ``matmul``, in a cheap order."""

from __future__ import annotations

import collections
import functools
import math
import operator
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualcast._base.errors import ArgumentError, ShapeError
from dualcast._base.types import BOOL, INDEX, Shape, Value
from dualcast._engine.boundary import as_result
from dualcast._engine.handles import Traced, handle
from dualcast._engine.ops import reductions, scalar
from dualcast._engine.ops.chain import cast
from dualcast._engine.ops.structure import iota, reshape_to, transpose
from dualcast._numpy.dispatch import implements, require_choice
from dualcast._numpy.numerics.reductions import total
from dualcast._numpy.promotion import promoted, value_of
from dualcast._numpy.selection import overwritten
from dualcast._numpy.views import as_handle, as_order, cast_as, diagonal

#: A label for each axis: a letter's place in the alphabet, or a negative number within ``...``.
Labels = tuple[int, ...]
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
#: With more operands than this, trying every order takes too long.
_MOST_SEARCHED = 5


class _Term(NamedTuple):
    value: Value
    labels: Labels

    def lengths(self) -> dict[int, int]:
        return dict(zip(self.labels, self.value.shape))

    def grouped(self, *groups: Sequence[int]) -> Value:
        """The value with one axis for each group of labels."""
        lengths = self.lengths()
        shape = tuple(math.prod(lengths[label] for label in group) for group in groups)
        return reshape_to(self.ordered([label for group in groups for label in group]), shape)

    def ordered(self, labels: Sequence[int]) -> Value:
        if tuple(labels) == self.labels:
            return self.value
        return transpose(self.value, axes=tuple(map(self.labels.index, labels)))

    def summed_to(self, needed: set[int]) -> _Term:
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in needed)
        return _Term(total(self.value, axes), tuple(x for x in self.labels if x in needed))


@implements(np.einsum)
def einsum(
    *operands: Any,
    optimize: Any = False,
    dtype: Any = None,
    order: str = "K",
    casting: str = "safe",
) -> Any:
    as_order(order)
    arrays, inputs, output = _parse(operands)
    given = promoted(arrays) if dtype is None else [cast_as(x, dtype, casting) for x in arrays]
    lengths = _lengths(given, inputs)
    if len(given) == 1 and dtype is None and output and set(inputs[0]) == set(output):
        return _view(as_handle(arrays[0]), inputs[0], output)
    values = [cast(x, INDEX) if x.dtype == BOOL else x for x in given]
    terms = [_diagonal(_unbroadcast(x, labels, lengths)) for x, labels in zip(values, inputs)]
    for step in _path(terms, output, optimize):
        chosen = [terms[position] for position in step]
        terms = [term for position, term in enumerate(terms) if position not in step]
        while len(chosen) > 1:
            first, second = chosen.pop(), chosen.pop()
            needed = {*output, *(label for term in terms + chosen for label in term.labels)}
            chosen.append(_product(second, first, needed))
        terms += chosen
    result = terms[0].summed_to(set(output)).ordered(output)
    return as_result(cast(result, given[0].dtype))


def _bad_subscripts(cause: str) -> ArgumentError:
    return ArgumentError(
        f"einsum {cause}", "give a letter, or ..., for the axes of each operand, as in 'ij,jk->ik'"
    )


def _symbols(spelt: Any) -> list[Any]:
    """One operand's subscripts, a string or a list, as labels and ellipses."""
    if not isinstance(spelt, str):
        return [x if x is ... else operator.index(x) for x in spelt]
    letters = spelt.replace("...", "\0")
    if not set(letters) <= {*_LETTERS, "\0"}:
        raise _bad_subscripts(f"cannot read the subscripts {spelt!r}")
    return [... if x == "\0" else _LETTERS.index(x) for x in letters]


def _expanded(spelt: Any, rank: int) -> Labels:
    symbols = _symbols(spelt)
    named = [x for x in symbols if x is not ...]
    spare, ellipses = rank - len(named), len(symbols) - len(named)
    if ellipses > 1 or spare < 0 or (spare and not ellipses) or min(named, default=0) < 0:
        raise _bad_subscripts(f"got the subscripts {spelt!r} for {rank} axes")
    return tuple(label for x in symbols for label in (range(-spare, 0) if x is ... else [x]))


def _parse(operands: Sequence[Any]) -> tuple[Sequence[Any], list[Labels], Labels]:
    """The arrays, the labels of each, and those of the result."""
    if isinstance(operands[0], str):
        left, arrow, right = operands[0].replace(" ", "").partition("->")
        arrays, spelt, wanted = operands[1:], left.split(","), right if arrow else None
    else:
        wanted = operands[-1] if len(operands) % 2 else None
        arrays, spelt = operands[:-1:2], list(operands[1::2])
    if len(arrays) != len(spelt) or not arrays:
        raise _bad_subscripts(f"got {len(arrays)} operands and subscripts for {len(spelt)}")
    inputs = [_expanded(each, len(value_of(x).shape)) for each, x in zip(spelt, arrays)]
    counts = collections.Counter(label for labels in inputs for label in labels)
    if wanted is None:
        return arrays, inputs, tuple(sorted(x for x in counts if x < 0 or counts[x] == 1))
    rank = sum(x < 0 for x in counts) + sum(x is not ... for x in _symbols(wanted))
    output = _expanded(wanted, rank)
    if len(set(output)) < len(output) or not set(output) <= set(counts):
        raise _bad_subscripts(f"got the output {wanted!r}, with a repeated or unknown label")
    return arrays, inputs, output


def _lengths(values: Sequence[Value], inputs: Sequence[Labels]) -> dict[int, int]:
    """The length for each label. Between operands, a length of 1 broadcasts."""
    lengths: dict[int, int] = {}
    for value, labels in zip(values, inputs):
        own = dict(zip(labels, value.shape))
        for label, length in zip(labels, value.shape):
            before = lengths.get(label, 1)
            if length != own[label] or (1 not in (before, length) and before != length):
                raise ShapeError(
                    f"einsum got shapes {', '.join(str(x.shape) for x in values)}, whose axes with "
                    "the same label differ in length",
                    "check the subscripts against the shapes",
                )
            lengths[label] = before if length == 1 else length
    return lengths


def _unbroadcast(value: Value, labels: Labels, lengths: dict[int, int]) -> _Term:
    """The operand without the axes along which it is only repeated."""
    kept = tuple(label for label, n in zip(labels, value.shape) if n == lengths[label])
    return _Term(reshape_to(value, tuple(lengths[label] for label in kept)), kept)


def _diagonal(term: _Term) -> _Term:
    """The same term with no label twice."""
    for second, label in enumerate(term.labels):
        if (first := term.labels.index(label)) != second:
            rest = [x for axis, x in enumerate(term.labels) if axis not in (first, second)]
            value = diagonal(handle(term.value), 0, first, second)._now
            return _diagonal(_Term(value, (*rest, label)))
    return term


def _view(x: Traced, labels: Labels, output: Labels) -> Traced:
    """Where nothing is summed NumPy gives a view, as in ``np.einsum("ii->i", a)[:] = 1``."""

    def read(value: Value) -> Value:
        return _diagonal(_Term(value, labels)).ordered(output)

    def write(old: Value, new: Value) -> Value:
        places = read(reshape_to(iota(size=math.prod(old.shape)), old.shape))
        return overwritten(old, places, new, unique=True)

    return x._view_type(x, read, write)


def _product(a: _Term, b: _Term, needed: set[int]) -> _Term:
    """Two terms multiplied, and summed over the labels that are not needed any more."""
    a, b = a.summed_to(needed | set(b.labels)), b.summed_to(needed | set(a.labels))
    shared = [label for label in a.labels if label in b.labels]
    batch, inner = [x for x in shared if x in needed], [x for x in shared if x not in needed]
    rows, columns = ([x for x in term.labels if x not in shared] for term in (a, b))
    labels, lengths = (*batch, *rows, *columns), a.lengths() | b.lengths()
    if inner and (rows or columns):
        lead = [batch] if batch else []
        value = reductions.matmul(a.grouped(*lead, rows, inner), b.grouped(*lead, inner, columns))
        return _Term(reshape_to(value, tuple(lengths[label] for label in labels)), labels)
    # No matrix is left to multiply, and elementwise work fuses with what surrounds it.
    every = (*labels, *inner)
    left, right = (t.grouped(*[[x] if x in t.labels else [] for x in every]) for t in (a, b))
    return _Term(scalar.multiply(left, right), every).summed_to(needed)


def _path(terms: Sequence[_Term], output: Labels, optimize: Any) -> Sequence[Sequence[int]]:
    """Which terms to multiply at each step. Their product goes to the end of the list."""
    if isinstance(optimize, (list, tuple)) and optimize and optimize[0] == "einsum_path":
        if sum(len(step) - 1 for step in optimize[1:]) != len(terms) - 1:
            raise _bad_subscripts(f"got a path {optimize[1:]} that leaves operands unused")
        return optimize[1:]
    search = optimize[0] if isinstance(optimize, (list, tuple)) else optimize
    require_choice("optimize", search, (None, False, True, "greedy", "optimal"))
    if len(terms) < 3:
        return [range(len(terms))]
    return _cheapest(tuple((term.value.shape, term.labels) for term in terms), output)


@functools.lru_cache(256)
def _cheapest(terms: tuple[tuple[Shape, Labels], ...], output: Labels) -> list[tuple[int, ...]]:
    names = sorted({label for _, labels in terms for label in labels})
    operands: list[Any] = []
    for shape, labels in terms:
        operands += [np.broadcast_to(0.0, shape), [*map(names.index, labels)]]
    search: Any = ("optimal" if len(terms) <= _MOST_SEARCHED else "greedy", 2**62)
    return np.einsum_path(*operands, [*map(names.index, output)], optimize=search)[0][1:]
