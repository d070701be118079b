"""Python's operators and NumPy's protocols on traced arrays, with fast paths for the tape."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from dualcast._backend.places import Place, at
from dualcast._backend.registry import owner_of
from dualcast._base.errors import DTypeError
from dualcast._base.scopes import scoped
from dualcast._base.tracebacks import shorten
from dualcast._base.types import Value, is_complex
from dualcast._checks.eager.comparisons import WATCHED, note_comparison
from dualcast._control.host import no_rule
from dualcast._engine.boundary import is_sparse, is_weak, lower
from dualcast._engine.handles import ArrayLike, Traced, handle
from dualcast._engine.levels import staging
from dualcast._engine.ops import scalar
from dualcast._engine.ops.chain import Scalar
from dualcast._engine.placement import place_for, placing
from dualcast._engine.snapshots import SMALL_BYTES
from dualcast._engine.state.cells import State
from dualcast._engine.tape import TapeValue
from dualcast._numpy.dispatch import member_of, numpy_instead
from dualcast._numpy.labels import calls as labels
from dualcast._numpy.labels.libraries import library_of
from dualcast._numpy.namespace import CREATORS, create
from dualcast._numpy.ndarray.python_numbers import base_of_power
from dualcast._numpy.outputs import store_into
from dualcast._numpy.promotion import as_dtype, operand, result_dtype
from dualcast._numpy.scipy.sparse import sparse_operator
from dualcast._numpy.ufuncs.table import PRIMITIVES, UFUNC_RULES, apply_operator
from dualcast._numpy.ufuncs.ufunc_calls import call_ufunc

#: Python's name for each operator, and its ufunc.
ARITHMETIC: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
COMPARISONS: dict[str, Any] = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
UNARY: dict[str, Any] = {
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}

_CONVERSIONS: dict[str, Any] = {
    **{function.__name__: function for function in (bool, format, float, int, complex)},
    "round": lambda x, *digits: round(_as_scalar(x), *digits),
    "index": operator.index,
    "contains": operator.contains,
}

#: The ufuncs that take floats to the same floats and have a derivative in every operand.
_SMOOTH = {ufunc: op for ufunc, op in PRIMITIVES.items() if all(op.slopes)}
#: A hook that makes traced Python numbers raise as plain ones do. It returns a result, or None.
python_operator: ContextVar[Callable[..., Any] | None] = scoped("python_operator", None)
_new = object.__new__
_apply_operator = placing(apply_operator)


def _fast_path(op: Scalar, x: Traced, other: Any, reflected: bool, weak: bool) -> Traced | None:
    """Record the commonest eager operations directly: no promotion, no broadcasting, one tape.

    With ``weak``, the result stands for a Python number if ``other`` does.
    """
    a = x._now
    if type(a) is not TapeValue:
        return None
    level = a.level
    if not (level.direct and level.active) or staging.get() is not None:
        return None
    if other is None:
        out = level.unary(op, a)
    else:
        if type(other) is float or type(other) is int:
            b = a.dtype.type(other)
        elif type(other) is a.dtype.type:
            b, weak = other, False
        elif isinstance(other, Traced):
            b, weak = other._now, weak and other._weak
            if type(b) is not TapeValue or b.level is not level:
                return None
            if b.shape != a.shape or b.dtype != a.dtype:
                return None
        elif type(other) is np.ndarray and other.nbytes <= SMALL_BYTES:
            if other.shape != a.shape or other.dtype != a.dtype:
                return None
            b, weak = other.copy(), False
        else:
            return None
        out = level.binary(op, b, a) if reflected else level.binary(op, a, b)
    result = _new(Traced)
    result._now = out
    if weak:
        result._weak = True
    return result


def _with_non_number(ufunc: np.ufunc, x: Traced) -> Any:
    """An array differs from None, or from a string, in every element."""
    if x.shape and ufunc in (np.equal, np.not_equal):
        return np.full_like(x, ufunc is np.not_equal, bool)
    return NotImplemented


def _binary(ufunc: np.ufunc, reflected: bool) -> Callable[[Traced, Any], Any]:
    op = _SMOOTH.get(ufunc)

    def method(self: Traced, other: Any) -> Any:
        if self._weak and (exact := python_operator.get()) and is_weak(other):
            result = exact(ufunc, other, self) if reflected else exact(ufunc, self, other)
            if result is not None:
                return result
        if op is not None and other is not None and ufunc not in UFUNC_RULES:
            result = _fast_path(op, self, other, reflected, self._weak)
            if result is not None:
                return result
        if other is None or isinstance(other, str):
            return _with_non_number(ufunc, self)
        if library_of(type(other)):
            return labels.call_operator(ufunc, self, other, reflected)
        if getattr(other, "__array_ufunc__", 1) is None:
            return NotImplemented  # the other operand has asked to handle operators itself
        if is_sparse(other):
            return sparse_operator(ufunc, self, other, reflected)
        operands = (other, self) if reflected else (self, other)
        try:
            try:
                return _apply_operator(ufunc, *operands)
            except DTypeError as refusal:
                contents = [x.value if isinstance(x, State) else x for x in operands]
                return numpy_instead(refusal, ufunc, contents, {})
        except Exception as error:
            shorten(error)
            raise

    return method


def _taped_float(x: Traced) -> np.float64 | None:
    """The value of a float64 scalar on a direct tape, which a comparison can read as it is."""
    a = x._now
    is_direct = type(a) is TapeValue and a.level.direct and a.level.active
    return a.primal if is_direct and type(a.primal) is np.float64 and not staging.get() else None


def _equality(ufunc: np.ufunc, *operands: Any) -> tuple[Scalar, Value, Value] | None:
    a, b = map(operand, operands)
    dtype = result_dtype([a, b])
    is_real = dtype.kind == "f"
    return (PRIMITIVES[ufunc], as_dtype(a, dtype), as_dtype(b, dtype)) if is_real else None


def _comparison(name: str, ufunc: np.ufunc) -> Callable[[Traced, Any], Any]:
    compare, of_floats = _binary(ufunc, reflected=False), getattr(operator, name)

    def method(self: Traced, other: Any) -> Any:
        a, b = _taped_float(self), _taped_float(other) if isinstance(other, Traced) else other
        is_float = isinstance(b, float) or (type(b) is int and abs(b) < 1 << 53)
        if a is not None and is_float and ufunc not in UFUNC_RULES:
            result = of_floats(a, b)
            result = bool(result) if self._weak and is_weak(other) else result
        else:
            result = compare(self, other)
            if name in ("eq", "ne") and type(result) is Traced and not result.shape:
                result._equality = _equality(ufunc, self, other)
        note_comparison(sys._getframe(1), ufunc, result, self, other, by_operator=True)
        return result

    return method


_general_power = _binary(np.power, reflected=False)
_general_reflected_power = _binary(np.power, reflected=True)


def _power(self: Traced, other: Any) -> Any:
    if type(other) in (int, float) and self.dtype.kind in "fc" and np.power not in UFUNC_RULES:
        # NumPy's operator has these special cases too, and they differ at -inf and in zeros' signs.
        if other == 2:
            result = _fast_path(scalar.square, self, None, False, self._weak)
            return _general_power(self, other) if result is None else result
        if other == 0.5 and self.shape and np.sqrt not in UFUNC_RULES:
            return np.sqrt(self)
        if other == -1 and self.shape and is_complex(self) and np.reciprocal not in UFUNC_RULES:
            return np.reciprocal(self)
    if type(other) is int and other == 2 and self.dtype.kind == "b" and self.shape:
        return np.square(self)  # which has a narrower dtype than np.power
    if self._weak and is_weak(other) and not python_operator.get():
        return _general_power(base_of_power(self, other), other)
    return _general_power(self, other)


def _reflected_power(self: Traced, other: Any) -> Any:
    if self._weak and is_weak(other) and not python_operator.get():
        other = base_of_power(other, self)
    return _general_reflected_power(self, other)


def _unary(ufunc: np.ufunc) -> Callable[[Traced], Any]:
    return lambda self: apply_operator(ufunc, self) if self._weak else ufunc(self)


def _in_place(name: str) -> Callable[[Traced, Any], Any]:
    def method(self: Traced, other: Any) -> Any:
        if library_of(type(other)) and not self._is_scalar():
            return labels.call_in_place(ARITHMETIC[name], self, other)
        result = getattr(self, f"__{name}__")(other)
        if result is NotImplemented or self._is_scalar():
            return result  # a scalar is immutable, so Python rebinds the name
        return store_into(self, result, f"the in-place {name}")

    return method


@member_of(ArrayLike, "__array_ufunc__")
def _array_ufunc(self: ArrayLike, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    if len(inputs) == 1 and method == "__call__" and not kwargs and isinstance(self, Traced):
        op = _SMOOTH.get(ufunc)
        if op is not None and ufunc not in UFUNC_RULES:
            result = _fast_path(op, self, None, False, False)
            if result is not None:
                return result
    try:
        for x in inputs:
            if library_of(type(x)):
                return labels.call_ufunc(ufunc, method, inputs, kwargs)
        result = call_ufunc(ufunc, method, inputs, kwargs)
    except Exception as error:
        shorten(error)
        raise
    if ufunc in WATCHED and method == "__call__":
        note_comparison(sys._getframe(1), ufunc, result, *inputs)
    return result


@member_of(ArrayLike, "__array_function__")
def _array_function(self: ArrayLike, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    try:
        if function in CREATORS and Place.in_use:  # this array may be only the call's like=
            with at(place_for([self])):
                return create(function, args, kwargs, device_given=True)
        return labels.call_function(function, args, kwargs)
    except Exception as error:
        shorten(error)
        raise


@member_of(ArrayLike, "__cupy_override_elementwise_kernel__")
def _cupy_kernel(self: ArrayLike, kernel: Any, *args: Any, **kwargs: Any) -> Any:
    """CuPy's ufuncs and in-place operators call this, where NumPy's call ``__array_ufunc__``."""
    name = kernel.name.removeprefix("cupy_")
    function = getattr(np, name, None) if name != kernel.name else None
    if not isinstance(function, np.ufunc) and function is not np.where:
        raise no_rule(f"the CuPy kernel {kernel.name}")
    return function(*args, **kwargs)


def _as_scalar(contents: Any) -> Any:
    """A cell keeps a scalar as an array without axes, which ``round`` does not take."""
    return contents[()] if isinstance(contents, np.ndarray) else contents


def _on_contents(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def on_contents(self: State, *others: Any) -> Any:
        others = tuple(x._operand if isinstance(x, State) else x for x in others)
        return function(*others, self._operand) if reflected else function(self._operand, *others)

    return on_contents


def _updating_contents(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: State, *others: Any) -> State:
        contents = self._operand
        contents = handle(lower(contents)) if owner_of(type(contents)) else contents
        contents = contents.copy() if hasattr(contents, "copy") else contents
        result = function(contents, *[operand(x) if isinstance(x, State) else x for x in others])
        self.value = contents if result is None else result
        return self

    return method


def _define(name: str, of_array: Callable[..., Any], of_cell: Callable[..., Any]) -> None:
    setattr(Traced, f"__{name}__", of_array)
    setattr(State, f"__{name}__", of_cell)


def _define_operators() -> None:
    for name, ufunc in (ARITHMETIC | {"divmod": np.divmod}).items():
        function = getattr(operator, f"__{name}__", divmod)
        _define(name, _binary(ufunc, reflected=False), _on_contents(function))
        _define(f"r{name}", _binary(ufunc, reflected=True), _on_contents(function, reflected=True))
    for name in ARITHMETIC:
        _define(f"i{name}", _in_place(name), _updating_contents(getattr(operator, f"i{name}")))
    for name, ufunc in COMPARISONS.items():
        _define(name, _comparison(name, ufunc), _on_contents(getattr(operator, name)))
    for name, ufunc in UNARY.items():
        _define(name, _unary(ufunc), _on_contents(getattr(operator, name)))
    for name, function in _CONVERSIONS.items():
        setattr(State, f"__{name}__", _on_contents(function))


_define_operators()
member_of(Traced, "__pow__")(_power)
member_of(Traced, "__rpow__")(_reflected_power)
member_of(State, "__setitem__")(_updating_contents(operator.setitem))
