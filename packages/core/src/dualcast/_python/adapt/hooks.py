"""What adapted code does at each call, attribute and operator."""

from __future__ import annotations

import copy
import inspect
import operator
import sys
import weakref
from collections.abc import Callable
from functools import cache, cached_property, lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from dualcast._base.bytecode.rewriting import Hooks, rewritten
from dualcast._base.bytecode.versions import SUPPORTED, SUPPORTED_PYTHONS, THIS_PYTHON
from dualcast._base.errors import NoRuleError
from dualcast._base.libraries import NOT_ADAPTED, is_ours, module_of, package_of
from dualcast._base.trees import flatten
from dualcast._control.host import no_rule
from dualcast._engine.handles import ArrayLike, Traced
from dualcast._numpy.conversion_errors import library_refusal
from dualcast._python.adapt import counterparts
from dualcast._python.operations.arithmetic import OPERATOR_NAMES
from dualcast._python.standins import as_plain, is_followed
from dualcast._python.values.attributes import class_attribute
from dualcast._python.values.models import MISSING

_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_OPERATORS = OPERATOR_NAMES | {"@": "matmul", "[]": "getitem"}
_NAMES_KEPT = 4096
#: Types that have no methods to adapt. Ours are added as they are met.
_SIMPLE: set[type] = {bool, int, float, complex, list, tuple, dict, str, slice, np.float64}

#: By the id of the original, since equal code objects may come from different files.
_rewritten: dict[int, tuple[weakref.ref[CodeType], CodeType]] = {}


def require_supported_python() -> None:
    if not SUPPORTED:
        raise NoRuleError(
            f"adapt has not been tested on {THIS_PYTHON}",
            f"write 'import dualcast.numpy as np' in that code, or use {SUPPORTED_PYTHONS}",
        )


def _code(original: CodeType) -> CodeType:
    key = id(original)
    if key not in _rewritten:  # threads that race here build equal things
        forget = weakref.ref(original, lambda _, table=_rewritten: table.pop(key, None))  # type: ignore[misc]
        _rewritten[key] = forget, rewritten(original, _HOOKS)
    return _rewritten[key][1]


def _copy(function: FunctionType) -> Callable[..., Any]:
    """The adapted copy of a function. It is made for each call, to have its current defaults."""
    if function.__code__.co_flags & _ASYNC:
        return function
    copy = FunctionType(
        _code(function.__code__),
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _is_users(x: Any) -> bool:
    if type(x) is not FunctionType:
        return False
    x = vars(x).get("_users_function", x)  # a module's constructor, which we wrap
    return package_of(x) not in NOT_ADAPTED


def adapted(callee: Any) -> Any:
    """What to call in place of an object."""
    kind = type(callee)
    if kind is FunctionType:
        return _function(callee)
    if kind is MethodType:
        if (counterpart := counterparts.of_pandas_method(callee)) is not None:
            return counterpart
        function = adapted(callee.__func__)
        return callee if function is callee.__func__ else MethodType(function, callee.__self__)
    if kind is partial:
        return partial(adapted(callee.func), *callee.args, **callee.keywords)
    if kind is np.vectorize:
        return counterparts.vectorized(callee)
    if (counterpart := counterparts.of(callee, adapted)) is not None:
        return counterpart
    call = class_attribute(kind, "__call__")
    if _is_users(call):
        return MethodType(_copy(call), callee)
    if call is vars(type)["__call__"] and any(_is_users(_maker(callee, n)) for n in _MAKERS):
        return partial(_construct, callee)
    return callee


def _function(function: FunctionType) -> Any:
    if _is_users(function):
        return _copy(function)
    if (counterpart := counterparts.of(function, adapted)) is not None:
        return counterpart
    if package_of(function) == "scipy":
        inner = "<locals>" in function.__code__.co_qualname  # it may close over traced values
        return _copy(function) if inner and not vars(function) else partial(_call_scipy, function)
    # A library's decorator, such as np.errstate or singledispatch, around the user's function.
    decorates = _is_users(vars(function).get("__wrapped__"))
    is_dualcasts = package_of(function).startswith("dualcast")
    return _copy(function) if decorates and not is_dualcasts else function


def _call_scipy(function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function of SciPy's, which is adapted only if it is given traced values."""
    # A frozen distribution keeps its parameters. Solvers keep theirs too, and are left to refuse:
    # the derivative of their adaptive steps can be far from that of their solution.
    is_frozen = args and module_of(type(args[0])).startswith("scipy.stats.")
    kept = getattr(args[0], "__dict__", None) if is_frozen else None
    if not any(map(is_followed, flatten((args, kwargs, kept))[0])):
        return function(*args, **kwargs)
    try:
        return _copy(function)(*args, **kwargs)
    except (AttributeError, TypeError) as error:
        if not _reached_compiled_code(error):
            raise
        raise library_refusal() or no_rule(f"SciPy's {function.__name__}") from None


def _reached_compiled_code(error: Exception) -> bool:
    """Whether SciPy failed while preparing a traced array for compiled code, or in that code."""
    if isinstance(error, AttributeError):
        return isinstance(error.obj, ArrayLike)
    return type(error) is TypeError and Traced.__name__ in str(error)


_MAKERS = ("__new__", "__init__")


def _maker(kind: type, name: str) -> Any:
    found = class_attribute(kind, name)
    return found.__func__ if type(found) is staticmethod else found


def _construct(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Instantiate a class, with its ``__new__`` and ``__init__`` adapted."""
    instance = adapted(kind.__new__)(kind, *args, **kwargs)
    if kind in type(instance).__mro__:
        adapted(type(instance).__init__)(instance, *args, **kwargs)
    return instance


@lru_cache(_NAMES_KEPT)
def _attribute(name: str) -> Callable[[Any], Any]:
    if name == "__class__":
        return lambda x: as_plain(x).__class__

    def read(x: Any) -> Any:
        kind = type(x)
        found = None if kind in _SIMPLE else class_attribute(kind, name)
        if isinstance(found, cached_property) and _is_users(found.func) and name not in vars(x):
            found = copy.copy(found)
            found.func = adapted(found.func)
            return found.__get__(x, kind)
        if (
            type(found) is not property
            or not _is_users(found.fget)
            or _is_users(class_attribute(kind, "__getattribute__"))
        ):
            return getattr(x, name)
        try:
            return adapted(found.fget)(x)
        except AttributeError:
            if (fallback := class_attribute(kind, "__getattr__")) is MISSING:
                raise
            return adapted(fallback)(x, name)

    return read


@cache
def _operator(symbol: str) -> Callable[[tuple[Any, Any]], Any]:
    name, in_place = _OPERATORS[symbol.removesuffix("=")], symbol.endswith("=")
    plain = getattr(operator, f"__i{name}__" if in_place else f"__{name}__")

    def apply(pair: tuple[Any, Any]) -> Any:
        a, b = pair
        if name == "mod" and type(a) is str:
            return a % counterparts.for_printing(b)
        if type(a) in _SIMPLE and type(b) in _SIMPLE:
            return plain(a, b)
        _SIMPLE.update(type(x) for x in pair if isinstance(x, ArrayLike) and is_ours(type(x)))
        if name == "getitem":
            return (_users_method(a, "__getitem__") or counterparts.subscript)(a, b)
        if name == "matmul":  # which pandas never leaves to the other operand
            a = counterparts.beside_traced(a, b)
        result = _by_methods(name, in_place, a, b)
        return plain(a, b) if result is NotImplemented else result

    return apply


def _by_methods(name: str, in_place: bool, a: Any, b: Any) -> Any:
    """An operator's result if the user's methods give it, tried in Python's order."""
    attempts = [(f"__{name}__", a, b)]
    reflected = f"__r{name}__"
    if type(a) is not type(b):
        overrides = class_attribute(type(b), reflected) is not class_attribute(type(a), reflected)
        attempts.insert(0 if issubclass(type(b), type(a)) and overrides else 1, (reflected, b, a))
    if in_place:
        attempts.insert(0, (f"__i{name}__", a, b))
    methods = [(class_attribute(type(x), key), x, y) for key, x, y in attempts]
    if not any(_is_users(method) for method, _, _ in methods):
        return NotImplemented
    for method, x, y in methods:
        # Python's sequences, whose * and + come last, and other descriptors are left to Python.
        if _is_users(method):
            result = _copy(method)(x, y)
        elif method is MISSING or type(x) in (bool, int, float):
            continue
        else:
            break
        if result is not NotImplemented:
            return result
    return NotImplemented


def _users_method(x: Any, name: str) -> Callable[..., Any] | None:
    method: Any = None if type(x) in _SIMPLE else class_attribute(type(x), name)
    return _copy(method) if _is_users(method) else None


@lru_cache(_NAMES_KEPT)
def _assignment(name: str) -> Callable[[tuple[Any, Any]], None]:
    def assign(pair: tuple[Any, Any]) -> None:
        value, x = pair
        found = class_attribute(type(x), name)
        if (method := _users_method(x, "__setattr__")) is not None:
            method(x, name, value)
        elif type(found) is property and _is_users(found.fset):
            adapted(found.fset)(x, value)
        else:
            setattr(x, name, value)

    return assign


def _set_item(operands: tuple[Any, Any, Any]) -> None:
    value, container, index = operands
    (_users_method(container, "__setitem__") or operator.setitem)(container, index, value)


def _negative(x: Any) -> Any:
    return (_users_method(x, "__neg__") or operator.neg)(x)


def _iterable(x: Any) -> Any:
    method = _users_method(x, "__iter__")
    return method(x) if method and method.__code__.co_flags & inspect.CO_GENERATOR else x


def _hooks(writable: Callable[[Any], Any]) -> Hooks:
    basic = adapted, _attribute, _operator, _assignment, _set_item, _negative
    return Hooks(*basic, writable, _iterable, counterparts.class_pattern)


def _references(x: Any) -> int:
    return sys.getrefcount(x)


def _writable(x: Any) -> Any:
    """A plain array that nothing else refers to can be swapped for one that takes traced values."""
    if type(x) is not np.ndarray or sys.getrefcount(x) != _references_when_new():
        return x
    return counterparts.writable(x)


@cache
def _references_when_new() -> int:
    """How many references :func:`_writable` sees to a new object. It varies with Python."""

    def sample(write: bool) -> Any:
        x: Any = object()  # the hook puts the count in its place
        if write:
            x[0] = 0
        return x

    code = rewritten(sample.__code__, _hooks(_references))
    return int(FunctionType(code, globals())(False))


_HOOKS = _hooks(_writable)
