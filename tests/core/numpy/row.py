"""The rows of the table of supported functions, and the arguments that they are run on.

A row is a line of expressions, separated by commas. Each ``rows.py`` in or below this
folder exports ``ROWS``.
For lengths ``k``, ``m`` and ``n``, an expression may use:

- traced floats: ``s`` (), ``v`` and ``w`` (n,), ``u`` (m,), ``x`` and ``y`` (m, n), ``t``
  (k, m, n), ``q`` (n, n) and ``b`` (k, n, n);
- constants of shape (m, n): ``C``, ``MASK``, and ``GAPS``, which is NaN outside ``MASK``;
- ``axis``, one axis of ``t``; ``axes``, which may also be None or a tuple; and ``keep``, a bool.
"""

import ast
import dataclasses
import functools
import importlib
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

import dualcast as dc
import dualcast.numpy as dnp

SHAPES = {"s": "", "v": "n", "w": "n", "u": "m", "x": "mn", "y": "mn", "t": "kmn"}
SHAPES |= {"q": "nn", "b": "knn"}


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


LAYOUTS = {
    "c": np.ascontiguousarray,
    "fortran": np.asfortranarray,
    "negative strides": lambda x: np.flip(np.flip(x).copy()),
    "gaps": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "read-only": read_only,
}


@dataclasses.dataclass(frozen=True)
class Case:
    """One choice of shapes, axes and values. NumPy must accept every row with these defaults."""

    k: int = 2
    m: int = 3
    n: int = 4
    axis: int = 1
    axes: object = (0, -1)
    keep: bool = True
    layout: str = "c"
    seed: int = 7

    @functools.cached_property
    def arrays(self):
        rng = np.random.default_rng(self.seed)
        normal = {
            name: rng.normal(size=[getattr(self, length) for length in shape])
            for name, shape in (SHAPES | {"C": "mn"}).items()
        }
        return {name: x + 0.2 * np.sign(x) for name, x in normal.items()}  # 0 is often a pole

    def constants(self):
        mask = (np.arange(self.m)[:, None] + 2 * np.arange(self.n)) % 3 != 2
        return {"C": self.arrays["C"], "MASK": mask, "GAPS": np.where(mask, 0, np.nan)}

    def laid_out(self, args):
        return [LAYOUTS[self.layout](x) if x.ndim else x for x in args]


FIRST = Case()
_lengths, _axis = st.sampled_from([3, 1, 2, 4, 5]), st.integers(-3, 2)
_several = st.lists(_axis, max_size=3, unique_by=lambda axis: axis % 3).map(tuple)
cases = st.builds(
    Case,
    *(_lengths, _lengths, _lengths, _axis, st.none() | _axis | _several, st.booleans()),
    *(st.sampled_from(list(LAYOUTS)), st.integers(0, 99)),
)


@dataclasses.dataclass(frozen=True, eq=False)
class Row:
    """Expressions, and how to judge them.

    Attributes:
        names: more names for the expressions to use.
        oracle: names that replace those in the run that gives the expected values.
        tolerance: on values, in units of rounding.
        order: up to which derivatives are checked.
        static: false if shapes depend on the data, so that ``jit`` and ``vmap`` must refuse.
        devices: whether it also runs on a device.
        unusual: whether it also runs on integers, ties, NaN, empty arrays and the like.
        same_poles: false if it may give infinity there where NumPy gives NaN, or the reverse.
    """

    expressions: tuple[str, ...]
    names: dict = dataclasses.field(default_factory=dict)
    oracle: dict = dataclasses.field(default_factory=dict)
    tolerance: float = 64
    order: int = 2
    static: bool = True
    devices: bool = True
    unusual: bool = True
    same_poles: bool = True

    def __str__(self):
        return ", ".join(self.expressions)

    @functools.cached_property
    def nodes(self):
        return list(ast.walk(ast.parse(str(self))))

    @functools.cached_property
    def variables(self):
        used = {node.id for node in self.nodes if isinstance(node, ast.Name)}
        return [name for name in SHAPES if name in used] or ["s"]

    def arguments(self, case=FIRST):
        return [case.arrays[name] for name in self.variables]

    def function(self, case=FIRST, move=lambda constants: constants, **names):
        scope = {"np": np, "dnp": dnp, "dc": dc, **vars(case), **move(case.constants())}
        source = f"lambda {', '.join(self.variables)}: ({self},)"
        return eval(source, scope | self.names | names)

    def reference(self, case=FIRST):
        return self.function(case, **{"dnp": np} | self.oracle)

    def only(self, expressions):
        """The same row with fewer expressions, which takes the same arguments."""
        part = dataclasses.replace(self, expressions=tuple(expressions))
        vars(part)["variables"] = self.variables
        return part

    def parts(self):
        return [self.only([expression]) for expression in self.expressions]

    def mentions(self):
        """What the dotted names in the expressions stand for."""
        scope = {"np": np, "dnp": np} | self.names
        for node in self.nodes:
            root, *path = ast.unparse(node).split(".") if type(node) is ast.Attribute else [None]
            if root in scope and all(map(str.isidentifier, path)):
                yield functools.reduce(lambda x, name: getattr(x, name, None), path, scope[root])


def rows(text, **options):
    """A row for each line of the text."""

    def expressions(line):
        tree = ast.parse(f"[{line}]", mode="eval").body
        return tuple(ast.get_source_segment(f"[{line}]", item) for item in tree.elts)

    return [Row(expressions(line.strip()), **options) for line in text.strip().splitlines()]


def all_rows():
    here = Path(__file__).parent
    folders = sorted(path.parent.relative_to(here).parts for path in here.rglob("rows.py"))
    modules = [
        importlib.import_module(".".join(["core.numpy", *parts, "rows"])) for parts in folders
    ]
    return [row for module in modules for row in module.ROWS]
