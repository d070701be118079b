"""What adapted code calls in place of the functions of Python, ``math``, NumPy and SciPy.

Each does what the original does when nothing is traced.
"""

from __future__ import annotations

import functools
import importlib
import itertools
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, TypeAlias

import numpy as np

from dualcast._backend.places import on_host
from dualcast._base.types import NUMERIC
from dualcast._engine.boundary import as_result
from dualcast._engine.handles import Traced, handle
from dualcast._engine.levels import innermost, known
from dualcast._numpy.arrays import creation
from dualcast._numpy.labels.pandas_objects import METHODS, as_traced_pandas, is_pandas
from dualcast._numpy.namespace import create
from dualcast._numpy.promotion import as_dtype, holds_traced, operand
from dualcast._numpy.scipy import linalg
from dualcast._python.operations.cmathlib import from_parts
from dualcast._python.operations.math_calls import is_from_math
from dualcast._python.standins import as_plain, is_followed, math_stand_in

Function: TypeAlias = Callable[..., Any]
#: Gives what to call in place of an object.
Adapt: TypeAlias = Callable[[Any], Any]

_NUMPY_MODULES = ("numpy", "numpy.linalg", "numpy.fft")
_SERIES_MODULES = {
    f"numpy.polynomial.{name}"
    for name in ("polynomial", "chebyshev", "legendre", "laguerre", "hermite", "hermite_e")
}
#: Their instances can be hashed and asked for their module without running user code.
_LIBRARY_KINDS = type, FunctionType, BuiltinFunctionType, type(np.sum)
#: Higher-order functions, whose callbacks must be adapted too.
_HIGHER_ORDER: set[Any] = {
    *(map, filter, sorted, min, max, functools.reduce, itertools.accumulate, itertools.starmap),
    *(np.apply_along_axis, np.apply_over_axes, np.fromfunction, np.piecewise),
}
_TRANSFORMS = {
    *("grad", "value_and_grad", "jacobian", "hessian", "hvp", "jvp", "vjp", "sparse_jacobian"),
    *("vmap", "jit", "checkpoint", "scan", "cond", "while_loop", "root", "broadcast", "tree_map"),
}


def of(callee: Any, adapt: Adapt) -> Function | None:
    """The counterpart of a library's callable, if it has one."""
    kind = type(callee)
    if callee is type:
        return _type
    if kind is BuiltinFunctionType and type(callee.__self__) is np.ndarray:
        return _array_method(callee)
    if is_from_math(callee):
        return math_stand_in(callee)
    if kind is np.ufunc:
        return functools.partial(_call_ufunc, callee)
    module = getattr(callee, "__module__", None) if kind in _LIBRARY_KINDS else None
    if type(module) is not str:
        return None
    if module.startswith("dualcast"):
        return _ours(callee)
    found = _BUILT_INS.get(callee) or _from_numpy(callee, module) or _from_scipy(callee, module)
    if callee in _HIGHER_ORDER:
        return functools.partial(_with_callbacks, adapt, found or callee)
    return found


def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 3:  # a new class, whose module Python reads from the caller's frame
        caller = sys._getframe(1).f_globals.get("__name__")
        return type(args[0], args[1], {"__module__": caller, **args[2]}, **kwargs)
    return type(*map(as_plain, args), **kwargs)


def _float(*args: Any) -> Any:
    if len(args) != 1 or not is_followed(args[0]) or args[0].shape or args[0].dtype.kind == "c":
        return float(*args)
    return handle(as_dtype(args[0], np.dtype(float)), weak=True)


def _complex(*args: Any, **kwargs: Any) -> Any:
    given = [*args, *kwargs.values()]
    if not any(map(is_followed, given)) or any(map(np.shape, given)):
        return complex(*args, **kwargs)
    complex(*map(as_plain, args), **{k: as_plain(x) for k, x in kwargs.items()})  # may refuse
    named = {"real": 0} | dict(zip(("real", "imag"), args)) | kwargs
    values = [as_dtype(x, np.result_type(x, np.float64)) for x in named.values()]
    return handle(from_parts(*values), weak=True)


def _scalar_type(kind: type[np.generic], *args: Any) -> Any:
    if len(args) != 1 or not holds_traced(args[0]):
        return kind(*args)
    return as_result(as_dtype(operand(args[0]), np.dtype(kind)))


def _item(x: Traced, *index: Any) -> Any:
    element = x.reshape(-1)[index[0]] if len(index) == 1 and np.ndim(index[0]) == 0 else None
    if element is None:
        element = x[index[0] if len(index) == 1 else index] if index else x.reshape(())[()]
    if x.dtype.kind == "c":
        return _complex(element)
    return _float(element) if x.dtype.kind == "f" else element.item()


def _to_list(x: Traced) -> Any:
    return [_to_list(row) for row in x] if x.shape else _item(x)


def _uninitialised(shape: Any, dtype: Any = float, *args: Any, **kwargs: Any) -> Any:
    if args or kwargs:
        return np.ndarray(shape, dtype, *args, **kwargs)
    return create(np.empty, (shape, dtype), {})


def _from_iterable(iter: Any, dtype: Any, count: int = -1) -> Any:
    items = list(iter if count < 0 else itertools.islice(iter, count))
    if not holds_traced(items) or len(items) < count:
        return np.fromiter(items, dtype, count)
    return creation.array(items, dtype)


def writable(array: np.ndarray[Any, Any]) -> Any:
    """An array that nothing else refers to, as one into which traced values can be assigned."""
    if innermost.get() is None or array.dtype.char not in "efdFD" or not array.dtype.isnative:
        return array
    # A view will do if it is all that is left of its base, as after a reshape.
    alone = array.flags.owndata or (
        type(array.base) is np.ndarray
        and array.base.flags.owndata
        and sys.getrefcount(array.base) == 2
    )
    if not (alone and array.flags.writeable and array.flags.forc):
        return array
    return creation.new_array(array, dense=array.flags.c_contiguous)


def class_pattern(operands: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
    """``case float():`` matches a traced value as it would the plain one."""
    subject, kind, names = operands
    if (
        isinstance(subject, Traced)
        and isinstance(kind, type)
        and isinstance(as_plain(subject), kind)
    ):
        kind = Traced
    return names, kind, subject


def for_printing(x: Any) -> Any:
    """The right side of ``"%g" % x``, with the values of traced numbers where they are known."""
    if type(x) is tuple:
        return tuple(map(for_printing, x))
    value = known(x._now) if isinstance(x, Traced) else None
    return x if value is None else on_host(value).item() if x._weak else on_host(value)[()]


_BUILT_INS: dict[Any, Function] = {
    float: _float,
    complex: _complex,
    isinstance: lambda x, kinds, /: isinstance(x, kinds) or isinstance(as_plain(x), kinds),
    hasattr: lambda x, name, /: hasattr(as_plain(x), name),
    np.ndarray: _uninitialised,
    np.fromiter: _from_iterable,
    np.isscalar: lambda element: np.isscalar(as_plain(element)),
    **{k: functools.partial(_scalar_type, k) for k in (np.float16, np.float32, np.float64)},
    **{k: functools.partial(_scalar_type, k) for k in (np.complex64, np.complex128)},
}


def _from_numpy(callee: Any, module: str) -> Function | None:
    name = getattr(callee, "__name__", "")
    if module not in _NUMPY_MODULES and module not in _SERIES_MODULES:
        return None
    if getattr(sys.modules[module], name, None) is not callee:
        return None
    # These modules are above this one in the import order.
    return getattr(importlib.import_module(f"dualcast.{module}"), name)


def _from_scipy(callee: Any, module: str) -> Function | None:
    if module.startswith("scipy.linalg") and callee.__name__ in linalg.FUNCTIONS:
        return functools.partial(_if_traced, linalg.FUNCTIONS[callee.__name__], callee)
    if not module.startswith("scipy.special"):
        return None
    ours = getattr(importlib.import_module("dualcast.special"), callee.__name__, None)
    return ours and functools.partial(_if_traced, ours, callee)


def _if_traced(ours: Function, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    return (ours if holds_traced((*args, *kwargs.values())) else original)(*args, **kwargs)


def _call_ufunc(ufunc: np.ufunc, /, *args: Any, **kwargs: Any) -> Any:
    """Call a ufunc with lists of traced values made arrays, since NumPy does not look in lists."""
    lists = [type(x) in (list, tuple) and holds_traced(x) for x in args]
    return ufunc(*[creation.array(x) if flag else x for x, flag in zip(args, lists)], **kwargs)


def _array_method(method: BuiltinFunctionType) -> Function | None:
    """Unlike NumPy's functions, an ndarray's methods never dispatch to a traced argument."""
    array: Any = method.__self__
    name = method.__name__
    if innermost.get() is None or array.dtype.kind not in NUMERIC:
        return None
    if name == "copy" and array.dtype.kind in "fc":  # which is made in order to be assigned to
        return lambda order="C": create(np.copy, (array, order), {})
    if name in ("dot", "take", "clip", "searchsorted"):
        return functools.partial(_if_traced, functools.partial(getattr(np, name), array), method)
    return None


def of_pandas_method(method: MethodType) -> Function | None:
    """A plain pandas object's methods convert a traced argument, as a plain array's do."""
    owner, name = method.__self__, getattr(method, "__name__", None)
    if name not in METHODS or not is_pandas(owner):
        return None
    ours = lambda *args, **kwargs: getattr(as_traced_pandas(owner), name)(*args, **kwargs)
    return functools.partial(_if_traced, ours, method)


def beside_traced(x: Any, other: Any) -> Any:
    """``x``, or if it is a pandas object that is about to meet a traced value, its stand-in."""
    return as_traced_pandas(x) if is_pandas(x) and holds_traced(other) else x


def subscript(container: Any, index: Any) -> Any:
    """``container[index]``, where the index may be traced and the container not."""
    if holds_traced(index):
        if type(container) is np.ndarray and container.dtype.kind in NUMERIC:
            return handle(container)[index]
        if container is np.r_ or container is np.c_:
            name = "r_" if container is np.r_ else "c_"
            return getattr(importlib.import_module("dualcast.numpy"), name)[index]
    return container[index]


def _with_callbacks(adapt: Adapt, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    def passed(x: Any) -> Any:
        return adapt(x) if callable(x) else x

    if function in (min, max, sorted):  # their arguments are data, but for the key
        return function(*args, **{k: passed(x) if k == "key" else x for k, x in kwargs.items()})
    return function(*map(passed, args), **kwargs)


def _conversion(method: Function, x: Traced, *index: Any) -> Any:
    ours: Function = _item if method.__name__ == "item" else _to_list
    return (ours if is_followed(x) else method)(x, *index)


def _ours(callee: Any) -> Function | None:
    """A conversion of a traced array, or one of our transforms, which gets adapted functions."""
    name, api = callee.__name__, sys.modules["dualcast"]
    if name in ("item", "tolist") and callee is vars(Traced)[name]:
        return functools.partial(_conversion, callee)
    if name not in _TRANSFORMS or vars(api).get(name, api) is not callee:
        return None
    # After these come the functions' own arguments, which may be callable too.
    count = {"cond": 3, "while_loop": 2}.get(name, 1)
    return lambda *args, **kwargs: callee(
        *[api.adapt(x) if i < count and callable(x) else x for i, x in enumerate(args)], **kwargs
    )


def vectorized(function: np.vectorize) -> Function:
    """An ``np.vectorize`` that was made beforehand, and would turn traced values into objects."""
    if function.signature is not None or function.excluded or function.otypes not in (None, "d"):
        return function
    scalar = sys.modules["dualcast"].adapt(function.pyfunc)
    ours = importlib.import_module("dualcast.numpy").vectorize(scalar)
    return functools.partial(_if_traced, ours, function)
