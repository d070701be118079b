"""The base of the primitives that call a library."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from dualcast._backend.places import at, here, place_of
from dualcast._base.errors import BackendError, staged_line, user_line
from dualcast._base.lists import pick, split, spread
from dualcast._base.scopes import setting
from dualcast._base.types import (
    ArrayType,
    F,
    Value,
    complex_dtype,
    is_complex,
    is_inexact,
    real_dtype,
    type_of,
)
from dualcast._engine.complex_pairs import flat_parts, paired, regrouped, width
from dualcast._engine.levels import bind, innermost, outside_transforms, staging
from dualcast._engine.ops.chain import add
from dualcast._engine.ops.complexes import whole_derivatives
from dualcast._engine.ops.structure import all_batched, zeros
from dualcast._engine.tape import TapeLevel
from dualcast._ir.primitive import Batched, Derivatives, Jvp, Params, Primitive, Pullback, Vjp
from dualcast._numpy.linalg.primitives.library import library

#: Maps the operands' tangents to the outputs', linearly. None stands for zero on both sides.
Push: TypeAlias = Callable[..., Derivatives]
Linearized: TypeAlias = tuple[Sequence[Value], Push]
Reversed: TypeAlias = tuple[Sequence[Value], Pullback]
Values: TypeAlias = Sequence[Value]


def _at_its_line(rule: F) -> F:
    """For a method that takes the parameters last: what it raises or stages has their line."""

    @functools.wraps(rule)
    def located(*args: Any) -> Any:
        if "where" not in args[-1]:
            return rule(*args)
        with setting(staged_line, args[-1]["where"]):
            return rule(*args)

    return cast(F, located)


class LibraryCall(Primitive):
    """A primitive that a library computes for each item of a stack.

    Its one derivative rule is :meth:`linearize`, which reverse mode transposes on a tape.

    The engine sees a complex value as two real ones. The methods before ``infer`` are for
    subclasses, and see it whole. The others regroup the parts by the parameter ``pairs``, which
    flags the complex operands.
    """

    on_backend = False
    #: It raises for an everyday mistake, so a graph notes the user's line, as ``where``.
    refuses = False

    def __call__(self, *args: Value, **options: Any) -> list[Value]:
        params = {"pairs": tuple(map(is_complex, args)), **options}
        if self.refuses and staging.get() is not None:
            params["where"] = user_line()
        outs = bind(self, flat_parts(args), params)
        return regrouped(outs, self.types(*map(type_of, args), **options))

    def types(self, *types: Any, **options: Any) -> list[ArrayType]:
        """The outputs' types."""
        return [types[0]]

    def compute(self, *args: Any, **options: Any) -> list[Value]:
        """The outputs for untraced operands."""
        return library(f"linalg.{self.name}", *args, **options)

    def linearize(self, *args: Any, **options: Any) -> Linearized:
        """The outputs, and the derivative there."""
        raise NotImplementedError(self.name)

    def smooth(self, outs: Sequence[Value]) -> list[bool]:
        """Which outputs have a derivative."""
        return [*map(is_inexact, outs)]

    def reverse(self, args: Sequence[Value], active: Sequence[bool], **options: Any) -> Reversed:
        """The outputs and the pullback.

        Override it if the tangent map calls this primitive itself. Others may, to spare eager code
        the products with zeros that this records.
        """
        outs, push = self.linearize(*args, **options)
        types = pick(map(type_of, args), active)

        def pullback(cts: Derivatives) -> list[Value | None]:
            with TapeLevel() as tape:
                inputs = [tape.input(zeros(t)) for t in _flat_types(types)]
                tangents = _flat(push(*spread(regrouped(inputs, types), active)), outs)
            pulled = tape.pull(tangents, _flat(cts, outs), inputs)
            return spread(whole_derivatives(pulled, types), active)

        return outs, pullback

    def batch_rule(self, args: Sequence[Value], batched: Sequence[bool], **options: Any) -> Values:
        """The outputs, all with a leading batch axis, when the flagged operands have one."""
        return self(*all_batched(args, batched), **options)

    def safe_operands(self, mask: Value, args: Sequence[Value]) -> Values:
        """The operands if ``mask`` holds, and otherwise some for which nothing raises."""
        return args

    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        whole = [
            ArrayType(group[0].shape, complex_dtype(group[0].dtype)) if group[1:] else group[0]
            for group in _groups(types, params["pairs"])
        ]
        return _flat_types(self.types(*whole, **_options(params)))

    @_at_its_line
    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        place, operands, options = place_of(args), _operands(args, params), _options(params)
        if not (place or here.get() or innermost.get()):  # as for each step of a compiled loop
            return flat_parts(self.compute(*operands, **options))
        with outside_transforms(), at(place):
            outs = flat_parts(self.compute(*operands, **options))
        if place is None:
            return outs
        found, types = [*map(type_of, outs)], self.infer([*map(type_of, args)], params)
        if found != types:  # kernels will trust these types
            raise BackendError(
                f"{self} on {place.name} gave {', '.join(map(str, found))}, "
                f"not {', '.join(map(str, types))}",
                f"report this to the backend's authors: python -m dualcast check {place.name}",
            )
        return outs

    @_at_its_line
    def jvp(self, primals: Sequence[Value], tangents: Derivatives, params: Params) -> Jvp:
        args = _operands(primals, params)
        outs, push = self.linearize(*args, **_options(params))
        with np.errstate(all="ignore"):
            pushed = push(*whole_derivatives(tangents, args))
            return flat_parts(outs), _computed(_flat(pushed, outs))

    @_at_its_line
    def vjp(self, primals: Sequence[Value], active: Sequence[bool], params: Params) -> Vjp:
        args, wanted = _operands(primals, params), [*map(any, _groups(active, params["pairs"]))]
        outs, pullback = self.reverse(args, wanted, **_options(params))
        live = [flag for out, flag in zip(outs, self.smooth(outs)) for _ in flat_parts([out])]
        types = [*map(type_of, args)]

        def pull(cts: Derivatives) -> list[Value | None]:
            return _computed(_flat(pullback(whole_derivatives(cts, outs)), types))

        return flat_parts(outs), live, pull

    @_at_its_line
    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        groups = zip(_groups(args, params["pairs"]), _groups(batched, params["pairs"]))
        alike = [x for xs, flags in groups for x in (all_batched(xs, flags) if any(flags) else xs)]
        flags = [*map(any, _groups(batched, params["pairs"]))]
        outs = flat_parts(self.batch_rule(_operands(alike, params), flags, **_options(params)))
        return outs, [True] * len(outs)

    def masked(self, mask: Value, args: Sequence[Value], params: Params) -> list[Value]:
        return bind(self, flat_parts(self.safe_operands(mask, _operands(args, params))), params)


def _computed(derivatives: Iterable[Value | None]) -> list[Value | None]:
    """A library may give -0.0 by chance, which would pass for a selection zero and hide a NaN."""
    return [x if x is None else add(x, 0.0) for x in derivatives]


def _options(params: Params) -> Params:
    return {name: value for name, value in params.items() if name not in ("pairs", "where")}


def _groups(flat: Sequence[Any], pairs: Iterable[bool]) -> list[list[Any]]:
    """Split flat items into one group for each value: two items if it is complex, else one."""
    return split(flat, *[1 + flag for flag in pairs])[:-1]


def _operands(flat: Sequence[Value], params: Params) -> list[Value]:
    if len(flat) == len(params["pairs"]):
        return list(flat)
    return [paired(*group) if group[1:] else group[0] for group in _groups(flat, params["pairs"])]


def _flat_types(types: Iterable[ArrayType]) -> list[ArrayType]:
    return [ArrayType(t.shape, real_dtype(t.dtype)) for t in types for _ in range(width([t]))]


def _flat(derivatives: Iterable[Value | None], types: Iterable[Value]) -> list[Value | None]:
    return [
        part
        for x, t in zip(derivatives, types)
        for part in ([None] * width([t]) if x is None else flat_parts([x]))
    ]
