"""The three primitives that the math definitions need beyond the basic elementwise ones.

They appear only after differentiation, so they have no slopes. Their host evaluation is slow
and exact: it serves constant folding, and the interpreter as the compiler's oracle.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable, Sequence

import numpy as np

from dualcast._base.types import ArrayType, DType, Value
from dualcast._engine.ops.chain import Scalar
from dualcast._ir.primitive import Params


@functools.cache
def _c_function(name: str, arity: int, single: bool) -> Callable[..., float]:
    # Python links the math library, and searching for it by name would start a process.
    function = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)[name]
    number = ctypes.c_float if single else ctypes.c_double
    function.argtypes, function.restype = [number] * arity, number
    return function


def _call_c(name: str, args: Sequence[Value], *, single: bool = False) -> Value:
    function = np.frompyfunc(_c_function(name, len(args), single), len(args), 1)
    with np.errstate(all="ignore"):
        return np.asarray(function(*args), np.float64).astype(args[0].dtype)[()]


class Fma(Scalar):
    """``fma(a, b, c)`` is ``a * b + c`` with one rounding. The definitions rely on that."""

    on_backend = False

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        single = args[0].dtype == np.float32
        return [_call_c("fmaf" if single else "fma", args, single=single)]


class Bitcast(Scalar):
    """``bitcast(x, dtype=)`` reads the same bits as another dtype of the same width."""

    on_backend = False

    def result_dtype(self, types: Sequence[ArrayType], params: Params) -> DType:
        assert types[0].dtype.itemsize == params["dtype"].itemsize
        return params["dtype"]

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        return [args[0].view(params["dtype"])]


class Libm(Scalar):
    """``libm(*args, function=)`` calls the C library's double function of that name on each lane.

    Float32 operands are widened, and the result is rounded back. It is slow, so under a
    ``select`` the compiler runs it only when some lane takes it.
    """

    on_backend = False

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        return [_call_c(params["function"], args)]


fma = Fma("fma", None, None, None)
#: ``a * b + c`` with one rounding or two, whichever is quicker. Only nests have it.
muladd = Fma("muladd", None, None, None)
bitcast = Bitcast("bitcast", None)
libm = Libm("libm")
