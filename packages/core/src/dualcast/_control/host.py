"""Python code that cannot be traced, as a primitive without a derivative."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._backend.places import at, on_host, place_of, warn_via_host
from dualcast._base.errors import DTypeError, NoRuleError, ShapeError
from dualcast._base.types import (
    ArrayType,
    DType,
    Shape,
    Value,
    broadcast_shapes,
    is_complex,
    real_dtype,
    type_of,
)
from dualcast._engine.complex_pairs import flat_parts, regrouped, width
from dualcast._engine.levels import bind
from dualcast._engine.ops.higher_order import host
from dualcast._engine.ops.scalar import bitwise_and
from dualcast._engine.ops.structure import aligned, all_batched, batch_size
from dualcast._ir.primitive import Batched, Derivatives, Jvp, Params, Primitive, Vjp


@dataclasses.dataclass(frozen=True)
class HostFunction:
    """An opaque function of host arrays, which gives one array or a tuple of them.

    With ``shapes`` None it is elementwise: it gets equally shaped arrays of the elements that
    reach it. Otherwise it gets its operands whole, and gives results of those shapes.
    """

    function: Callable[..., Any]
    name: str
    dtypes: tuple[DType, ...]
    shapes: tuple[Shape, ...] | None
    #: The user's line that called it, for when it turns out to need a rule.
    where: str
    #: The ids of the user's objects in ``function``, so that caches can release them.
    owners: tuple[int, ...] = dataclasses.field(default=(), compare=False)

    def __repr__(self) -> str:
        return self.name

    def __call__(self, args: Sequence[Any], shapes: Sequence[Shape]) -> list[np.ndarray[Any, Any]]:
        results = self.function(*[np.array(arg)[()] for arg in args])
        results = results if isinstance(results, (tuple, list)) else [results]
        if (found := [np.shape(result) for result in results]) != list(shapes):
            raise ShapeError(
                f"{self.name} gave results of shapes {found}, not {list(shapes)}",
                "the shapes of its results may depend only on the shapes of its arguments",
                self.where,
            )
        return [*map(self._converted, results, self.dtypes)]

    def _converted(self, result: Any, dtype: DType) -> np.ndarray[Any, Any]:
        if np.iscomplexobj(result) and dtype.kind != "c":
            raise DTypeError(
                f"{self.name} cannot be traced, and gave a complex result for real arguments",
                "pass it a complex argument: x + 0j",
                self.where,
            )
        with np.errstate(invalid="ignore"):
            out = np.asarray(result).astype(dtype)
        if dtype.kind in "biu" and not np.array_equal(out, result):
            raise DTypeError(
                f"{self.name} cannot be traced, and gave a result of {np.asarray(result).dtype} "
                f"where it had given {dtype} before",
                "return one dtype on every path, such as 0.0 in place of 0",
                self.where,
            )
        return out


def call_host(function: HostFunction, args: Sequence[Value]) -> list[Value]:
    types = [ArrayType((), dtype) for dtype in function.dtypes]
    if any(map(is_complex, [*args, *types])):
        function = _on_parts(function, args)
    return regrouped(bind(host, [np.True_, *flat_parts(args)], {"function": function}), types)


@dataclasses.dataclass(frozen=True)
class _OnParts:
    """A host function with complex operands or results, on their real and imaginary parts."""

    inner: HostFunction
    types: tuple[ArrayType, ...]

    def __call__(self, *flat: Any) -> list[Any]:
        shapes = self.inner.shapes or [flat[0].shape] * len(self.inner.dtypes)
        return flat_parts(self.inner(regrouped(flat, self.types), shapes))


def _on_parts(function: HostFunction, args: Sequence[Value]) -> HostFunction:
    owners = [i for i, d in enumerate(function.dtypes) for _ in range(width([ArrayType((), d)]))]
    return dataclasses.replace(
        function,
        function=_OnParts(function, tuple(map(type_of, args))),
        dtypes=tuple(real_dtype(function.dtypes[i]) for i in owners),
        shapes=function.shapes and tuple(function.shapes[i] for i in owners),
    )


@dataclasses.dataclass(frozen=True)
class _EachElement:
    """A whole-array host function, applied to each element of a batch in turn."""

    inner: HostFunction

    def __call__(self, mask: Any, *args: Any) -> list[Any]:
        shapes = self.inner.shapes or ()
        outs = [np.zeros((len(mask), *s), dtype) for s, dtype in zip(shapes, self.inner.dtypes)]
        for i in np.flatnonzero(mask):
            for out, result in zip(outs, self.inner([arg[i] for arg in args], shapes)):
                out[i] = result
        return outs


def _on_host(args: Sequence[Value], params: Params) -> list[Value]:
    function: HostFunction = params["function"]
    types = host.infer([*map(type_of, args)], params)
    mask, *operands = map(np.asarray, args)
    if function.shapes is None:
        mask, *operands = np.broadcast_arrays(mask, *operands)
    if mask.size and mask.all():
        return list(function(operands, [t.shape for t in types]))
    outs = [np.zeros(*t) for t in types]
    if mask.any():
        reached = [operand[mask] for operand in operands]
        for out, result in zip(outs, function(reached, [reached[0].shape] * len(outs))):
            out[mask] = result
    return list(outs)


def _outputs(primals: Sequence[Value], params: Params) -> list[Value]:
    function: HostFunction = params["function"]
    if any(dtype.kind == "f" for dtype in function.dtypes):
        raise no_rule(function.name, function.where)
    return bind(host, primals, params)


@host.define
class _HostRules(Primitive):
    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        function: HostFunction = params["function"]
        if function.shapes is not None:
            return list(map(ArrayType, function.shapes, function.dtypes))
        shape = broadcast_shapes([t.shape for t in types], function.name)
        return [ArrayType(shape, dtype) for dtype in function.dtypes]

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        place = place_of(args)
        if place is None:
            return _on_host(args, params)
        warn_via_host(f"{params['function']} cannot be traced, and so", place)
        with at(None):
            return [place.put(out) for out in _on_host([*map(on_host, args)], params)]

    def jvp(self, primals: Sequence[Value], tangents: Derivatives, params: Params) -> Jvp:
        outs = _outputs(primals, params)
        return outs, [None] * len(outs)

    def vjp(self, primals: Sequence[Value], active: Sequence[bool], params: Params) -> Vjp:
        outs = _outputs(primals, params)
        return outs, [False] * len(outs), lambda _: [None] * len(active)

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        function: HostFunction = params["function"]
        if function.shapes is None:
            outs = bind(host, aligned(args, batched), params)
        else:
            shapes = tuple((batch_size(args, batched), *shape) for shape in function.shapes)
            looped = dataclasses.replace(function, function=_EachElement(function), shapes=shapes)
            outs = call_host(looped, all_batched(args, batched))
        return outs, [True] * len(outs)

    def masked(self, mask: Value, args: Sequence[Value], params: Params) -> list[Value]:
        return bind(host, [bitwise_and(args[0], mask), *args[1:]], params)


def no_rule(what: str, where: str | None = None) -> NoRuleError:
    return NoRuleError(
        f"{what} has no derivative rule",
        "write it with supported functions, or declare its derivative: "
        "dc.scalar_rule(lambda y, x: slope)(f) for an elementwise function, dc.custom_jvp or "
        "dc.custom_vjp for any other; use dc.stop_gradient(x) if none is wanted",
        where,
    )
