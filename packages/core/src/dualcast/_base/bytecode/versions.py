"""The supported versions of Python, and how their built-ins and standard library differ."""

from __future__ import annotations

import builtins
import cmath
import contextlib
import math
import sys
import threading
import types
from typing import Any

VERSION = sys.version_info[:2]
_OLDEST, _NEWEST = (3, 11), (3, 15)
#: Bytecode has no specification, so the lifter and ``adapt`` run only where their tests have.
SUPPORTED = sys.implementation.name == "cpython" and _OLDEST <= VERSION <= _NEWEST
#: For error messages.
SUPPORTED_PYTHONS = "CPython {}.{} to {}.{}".format(*_OLDEST, *_NEWEST)
THIS_PYTHON = f"{sys.implementation.name} {sys.version.split()[0]}"

#: Whether the built-in ``sum`` uses compensated summation, for floats and for complex numbers.
SUM_COMPENSATES, SUM_COMPENSATES_COMPLEX = VERSION >= (3, 12), VERSION >= (3, 14)
#: Whether arithmetic between a real and a complex number leaves the real one unconverted.
MIXED_COMPLEX_ARITHMETIC = VERSION >= (3, 14)
#: Python 3.15 has some of ``math``'s functions in ``math.integer``.
MATH_MODULES = math, cmath, vars(math)["gcd"].__self__
#: Python 3.15 adds ``frozendict``, which is no subclass of ``dict``, and lazy imports.
ANY_DICT: tuple[type[dict[Any, Any]], ...] = (dict, getattr(builtins, "frozendict", dict))
_LAZY_IMPORT = getattr(types, "LazyImportType", None)


def global_in(namespace: dict[str, Any], name: str, default: Any) -> Any:
    """A module's variable. If a ``lazy import`` binds it, that is done now, as by its first use."""
    value = namespace.get(name, default)
    if type(value) is _LAZY_IMPORT:
        with contextlib.suppress(Exception):  # Python raises it again, if the use is ever reached
            value = namespace[name] = value.resolve()
    return value


if sys.version_info >= (3, 14):

    class InterruptSafeLock(type(threading.RLock())):
        """From Python 3.14, Ctrl-C can come between a built-in ``__enter__`` and its block.

        ``__exit__`` stays built in, since one in Python could be interrupted as it starts.
        """

        def __enter__(self) -> bool:
            depth = self._recursion_count()
            try:
                return self.acquire()
            except BaseException:
                if self._recursion_count() > depth:
                    self.release()
                raise

else:
    InterruptSafeLock = threading.RLock
