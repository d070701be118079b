"""Transforms as numbered levels, and :func:`bind`, through which every operation passes.

Each running transform is a level, and marks the values that it follows with its own tracers.
A level that starts later has a higher number, so it is further in. The innermost level among an
operation's operands handles it, treats all other operands as constants, and does its work by
binding more primitives on the values inside its tracers. Two transforms can therefore never
confuse each other's perturbations.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, Self

from dualcast._backend.places import here, needs_device, place_of
from dualcast._backend.registry import backend_of, op_for
from dualcast._base.errors import DTypeError, DualcastError, EscapedTracerError, UnknownValueError
from dualcast._base.scopes import scoped
from dualcast._base.types import DType, F, Shape, Value, type_of
from dualcast._ir.primitive import Params, Primitive

# The gaps leave room for the levels of hand-made dual numbers, just inside each transform.
_numbers = itertools.count(1 << 10, 1 << 10)

innermost: ContextVar[Level | None] = scoped("innermost", None)
#: The innermost level that builds a graph. It also takes the operations on outer levels' tracers,
#: because those belong in the loop body or branch where they were written.
staging: ContextVar[Level | None] = scoped("staging", None)
#: Set while ``strict`` checks one of the user's operations. It is called in place of ``bind``.
observer: ContextVar[Callable[..., list[Value]] | None] = scoped("observer", None)
#: Set while a write may reuse an array (see ``in_place.py``). It gives an output, or None.
overwriter: ContextVar[Callable[..., Value | None] | None] = scoped("overwriter", None)

#: For a primitive with a complex operand: the same in real primitives. Higher layers fill it.
_ON_COMPLEX: dict[Primitive, Callable[..., Value]] = {}


class Level:
    """One running transform. Its tracers are valid inside its ``with`` block."""

    #: The transform's name, for error messages.
    name = "a transform"
    #: Whether dropping this level's tracer would drop a derivative.
    differentiates = False
    #: Its rules keep no view of an operand that a write replaces, so the write may be in place.
    allows_overwriting = False
    #: The class of handle that users get for this level's tracers; None for the usual one.
    handle_type: type[Any] | None = None
    #: The level of the ``Dual`` numbers made by hand while this is the innermost level.
    companion: Level | None = None
    #: For a derivative that the user asked for: its ``Watch``, which looks for a wrong slope.
    watch: Any = None

    def __init__(self) -> None:
        self.number = next(_numbers)
        self.active = True

    def __enter__(self) -> Self:
        self._outer = innermost.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        innermost.reset(self._outer)
        del self._outer  # it holds the outer level, whose tape may hold this one
        level: Level | None = self
        while level is not None:
            level.active, level = False, level.companion

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> list[Value]:
        raise NotImplementedError

    def owns(self, value: Value) -> bool:
        return isinstance(value, Tracer) and value.level is self

    def primal(self, value: Value) -> Value:
        """The value without this level's :class:`PrimalTracer`, if it has one."""
        return value.primal if self.owns(value) else value

    def escaped(self) -> DualcastError:
        return EscapedTracerError(
            f"a traced value escaped from {self.name} and was used after it had returned",
            "return the value from the function (has_aux=True does so for gradients), or keep "
            "it in a dc.State, not in a global, a list or a plain attribute",
        )


class Tracer:
    """A level's immutable stand-in for a value. Users hold handles, never tracers."""

    __slots__ = ("dtype", "level", "magnitude", "shape")  # see _engine/ops/magnitudes.py
    level: Level
    shape: Shape
    dtype: DType
    #: The attributes that hold the values inside it.
    fields: ClassVar[tuple[str, ...]] = ()

    # Makes NumPy's operators defer to the reflected ones that the primitives install here.
    __array_ufunc__ = None

    def inner(self) -> Value:
        """The value under this tracer, as the outer levels see it."""
        raise UnknownValueError(
            f"Python needs the value of a {type_of(self)} array (for an if, a while, a shape or "
            f"a conversion), but under {self.level.name} it has no single known value",
            "put scalar control flow in a @dc.elementwise function, or use dc.cond, "
            "dc.while_loop or np.where; index a constant array with dualcast.numpy.take",
        )

    def stored(self) -> Value | None:
        """The value that holds the elements, and so tells their device. None if it is staged."""
        return self.inner() if self.level.differentiates else None

    def __bool__(self) -> bool:
        return bool(concrete(self))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class PrimalTracer(Tracer):
    """A differentiating level's tracer. It holds the value, and subclasses add what they follow."""

    __slots__ = ("primal",)
    primal: Value

    def inner(self) -> Value:
        return self.primal


def bind(primitive: Primitive, args: Sequence[Value], params: Params) -> list[Value]:
    """Apply a primitive under whatever transforms its operands belong to."""
    if (observe := observer.get()) is not None:
        return observe(primitive, args, params)
    top = None
    for arg in args:
        if arg.dtype.kind == "c":
            return [lowered(primitive, args, params)]
        if isinstance(arg, Tracer):
            level = arg.level
            if not level.active:
                raise level.escaped()
            if top is None or level.number > top.number:
                top = level
    stage = staging.get()
    if stage is not None and (primitive.lazy if top is None else stage.number > top.number):
        top = stage
    if top is None:
        return evaluate(primitive, args, params)
    return top.process(primitive, args, params)


def on_complex(primitive: Primitive) -> Callable[[F], F]:
    """Decorator: ``f(*operands, **params)`` is what a primitive means on complex values."""

    def register(function: F) -> F:
        _ON_COMPLEX[primitive] = function
        return function

    return register


def lowered(primitive: Primitive, args: Sequence[Value], params: Params) -> Value:
    if primitive not in _ON_COMPLEX:
        raise DTypeError(
            f"{primitive} is not defined for complex values", "apply it to z.real, z.imag or abs(z)"
        )
    return _ON_COMPLEX[primitive](*args, **params)


def evaluate(primitive: Primitive, args: Sequence[Value], params: Params) -> list[Value]:
    """Apply a primitive to untraced values, on the backend that holds them."""
    if not primitive.on_backend:
        return primitive.evaluate(args, params)
    if (reuse := overwriter.get()) and (out := reuse(primitive, args, params)) is not None:
        return [out]
    backend = backend_of(args)
    # What is made while staging stays on the host, since the graph may be run on any device.
    if primitive.creates and (place := here.get()) and staging.get() is None:
        (result,) = primitive.infer([type_of(arg) for arg in args], params)
        backend = place if not place_of(args) and needs_device(args, result) else backend
    try:
        return [op_for(backend, primitive)(*args, **params)]
    except ValueError:
        # Shapes are checked only after a failure, which keeps the check off the eager path.
        try:
            primitive.infer([type_of(arg) for arg in args], params)
        except DualcastError as clearer:
            raise clearer from None
        raise


@contextlib.contextmanager
def outside_transforms() -> Iterator[None]:
    """Work on untraced values as if no transform were running, so that none of it is staged."""
    level, stage = innermost.set(None), staging.set(None)
    try:
        yield
    finally:
        staging.reset(stage)
        innermost.reset(level)


def concrete(value: Value) -> Value:
    """The plain array under all tracers. Raises where there is none, as under ``jit``."""
    while isinstance(value, Tracer):
        if not value.level.active:
            raise value.level.escaped()
        value = value.inner()
    return value


def known(value: Value) -> Value | None:
    """The plain array under all tracers, or None where there is none."""
    while isinstance(value, Tracer):
        if not value.level.differentiates:
            return None
        value = value.inner()
    return value


def storage_of(value: Value | None) -> Value | None:
    """The plain array, with an axis in front for each ``vmap``. None if it is being staged."""
    while isinstance(value, Tracer):
        value = value.stored()
    return value


def top_level(values: Sequence[Value]) -> Level | None:
    levels = [value.level for value in values if isinstance(value, Tracer)]
    return max(levels, key=lambda level: level.number, default=None)
