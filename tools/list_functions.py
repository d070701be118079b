"""Writes docs/functions.md from the registry: ``python tools/list_functions.py``."""

import itertools
import textwrap
from pathlib import Path

import numpy as np
import scipy.special

from dualcast._numpy import dispatch
from dualcast._numpy.numerics import series  # noqa: F401  (series registers)
from dualcast._numpy.scipy import special
from dualcast._numpy.ufuncs import table

PAGE = Path(__file__).parents[1] / "docs" / "functions.md"
HEAD = """\
# Supported functions

These work on traced arrays. [NumPy on traced arrays](numpy.md) says how they behave.
`python tools/list_functions.py` writes this page from the registry.
"""
#: Those that an older NumPy lacks, so that the page is the same whichever is installed.
SINCE = {"numpy.matvec": "2.2", "numpy.vecmat": "2.2", "numpy.minmax": "2.6", "numpy.top_k": "2.6"}


def registered():
    """Each supported function, by its full name."""
    found = {
        dispatch.name_of(f): f for f in (*dispatch.FUNCTIONS, *dispatch.BY_VALUE, *table._FORMULAS)
    }
    return found | {f"scipy.special.{n}": getattr(scipy.special, n) for n in special._FORMULAS}


def _heading(name, function):
    if name in SINCE:
        return f"`numpy`: with NumPy {SINCE[name]} or later"
    module = name.rpartition(".")[0]
    is_ufunc = module == "numpy" and isinstance(function, np.ufunc)
    return f"`{module}`: ufuncs" if is_ufunc else f"`{module}`"


def page():
    newer = [name for name in SINCE if not hasattr(np, name.removeprefix("numpy."))]
    functions = registered() | dict.fromkeys(newer)
    entries = sorted((_heading(n, f), n.rpartition(".")[2]) for n, f in functions.items())
    sections = [HEAD]
    for heading, group in itertools.groupby(entries, lambda entry: entry[0]):
        names = textwrap.fill(" ".join(f"`{name}`" for _, name in group), 100)
        sections.append(f"## {heading}\n\n{names}\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page())
