"""Recognises the objects of pandas and xarray, without importing either."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from dualcast._base.errors import NoRuleError
from dualcast._base.libraries import package_of

PANDAS, XARRAY = "pandas", "xarray"
_CLASSES = {
    PANDAS: ("Series", "DataFrame", "Index"),
    XARRAY: ("DataArray", "Variable", "Dataset", "DataTree"),
    "dualcast": ("TracedPandas",),
}


def _library_of(kind: type) -> str | None:
    """The library whose semantics a labelled class follows. None for any other class."""
    for base in kind.__mro__:
        package = package_of(base)
        if base.__name__ in _CLASSES.get(package, ()):
            return XARRAY if package == XARRAY else PANDAS
    return None


#: Every operator asks, so the answers are kept.
library_of: Callable[[Any], str | None] = functools.lru_cache(256)(_library_of)


def unsupported(what: str) -> NoRuleError:
    return NoRuleError(
        f"{what} is not supported on labelled objects that hold traced values",
        "apply it to the data before they meet a traced value, or take x.to_numpy() and go on by "
        "position with NumPy",
    )
