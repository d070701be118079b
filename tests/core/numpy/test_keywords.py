"""No keyword is ignored: each that NumPy has gives NumPy's result, or is refused by name."""

import copy
import dis
import functools
import inspect
import types

import numpy as np
import pytest

import dualcast as dc
import dualcast.numpy as dnp
from core.numpy.oracle import assert_same, leaves
from core.numpy.row import all_rows
from dualcast._engine.handles import Traced
from dualcast._numpy.dispatch import FUNCTIONS, name_of
from tools.list_functions import registered

pytestmark = pytest.mark.filterwarnings("ignore")
REGISTERED = {id(f) for name, f in registered().items() if name.startswith("numpy.")}
#: What to try for a keyword. A flag is also tried turned over, and anything else with a number.
VALUES = {
    "axis": [0, -1, None],
    "axes": [(1, 0), [(1, 0), (0, 1), (0, 1)]],
    "casting": ["no", "unsafe"],
    "copy": [True, False],
    "device": ["cpu"],
    "dtype": [np.float32],
    "indexing": ["ij"],
    "kind": ["stable"],
    "method": ["lower"],
    "mode": ["clip", "same", "wrap", "r"],
    "norm": ["ortho"],
    "order": ["C", "F"],
    "out": [],  # one piece of code serves it for all, which the table checks
    "side": ["right"],
    "signature": ["ff->f", "f->f"],
    "trim": ["f"],
    "UPLO": ["U"],
    "where": [np.False_],
    **{name: [True] for name in ("keepdims", "stable", "descending", "density", "hermitian")},
}
UFUNC_KEYWORDS = ("where", "dtype", "casting", "order", "subok", "signature", "axes", "keepdims")
#: NumPy leaves their values open: uninitialised memory, or one partition of many.
UNDEFINED = (np.empty_like, np.partition, np.argpartition, np.unique_values)


class Recorder:
    """Stands for a module, and notes the first call with floats of each registered function."""

    def __init__(self, module, calls):
        self._module, self._calls = module, calls

    def __getattr__(self, name):
        value = getattr(self._module, name)
        if isinstance(value, types.ModuleType):
            return Recorder(value, self._calls)
        return Noting(value, self._calls) if id(value) in REGISTERED else value


class Noting(Recorder):
    def __deepcopy__(self, memo):
        return self._module  # as an argument, of apply_along_axis for one

    def __call__(self, *args, **kwargs):
        if any(map(is_floats, leaves(args))):
            self._calls.setdefault(self._module, copy.deepcopy((args, kwargs)))
        return self._module(*args, **kwargs)


def is_floats(x):
    return isinstance(x, np.ndarray) and x.dtype.kind in "fc"


@pytest.fixture(scope="module")
def calls():
    calls = {}
    recorder = Recorder(np, calls)
    for row in all_rows():
        row.function(**{"np": recorder, "dnp": recorder} | row.oracle)(*row.arguments())
    return calls


def unused_keywords(function, args, kwargs):
    """NumPy's keywords that a call leaves out, with their defaults."""
    if isinstance(function, np.ufunc):
        return {name: None for name in UFUNC_KEYWORDS if name not in kwargs}
    try:
        given = inspect.signature(function).bind(*args, **kwargs)
    except ValueError:  # an older NumPy has no signatures for its built-in functions
        return {}
    every = given.signature.parameters.values()
    named = [p for p in every if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    return {p.name: p.default for p in named if p.name not in given.arguments}


def observed(function, args, kwargs, trace):
    """The results and the arguments afterwards, which a function may have written to."""

    def run(one):
        given = dc.tree_map(lambda x: x * one if is_floats(x) else x, copy.deepcopy(args))
        results = leaves([function(*given, **kwargs), given])
        return [x for x in results if isinstance(x, (bool, np.ndarray, np.generic, Traced))]

    return dc.vjp(run, 1.0)[0] if trace else run(1.0)


def check(function, args, kwargs, name, value):
    """Whether NumPy takes this keyword. If so, we agree with it or refuse the keyword."""
    kwargs = kwargs | {name: value}
    try:
        expected = observed(function, args, kwargs, trace=False)
    except (TypeError, ValueError, IndexError, AttributeError, ArithmeticError):
        return False
    path = name_of(function).split(".")[1:]
    try:
        found = observed(functools.reduce(getattr, path, dnp), args, kwargs, trace=True)
    except dc.DualcastError as error:
        assert name in error.cause, error.cause
        return True
    if function in UNDEFINED or name == "overwrite_input":
        found, expected = ([np.zeros_like(x) for x in each] for each in (found, expected))
    assert_same(found, expected, name, 1e10 if name == "dtype" else 1e4)
    return True


def test_every_keyword_of_every_function(calls):
    tried, failures = 0, []
    for function, (args, kwargs) in calls.items():
        for name, default in unused_keywords(function, args, kwargs).items():
            for value in VALUES.get(name, [not default] if type(default) is bool else [1, 2]):
                try:
                    tried += check(function, args, kwargs, name, value)
                except Exception as error:
                    failures.append(f"{name_of(function)}({name}={value!r}): {error!r:.200}")
    assert not failures, "\n".join(failures)
    assert len(calls) > 0.85 * len(REGISTERED) and tried > 2 * len(calls)


def test_a_keyword_that_an_implementation_takes_is_read():
    #: They permit or choose among things that make no difference to a traced array.
    idle = {"subok", "overwrite_input", "assume_unique", "sorted"}
    for function, implementation in FUNCTIONS.items():
        code = inspect.unwrap(implementation).__code__
        read = {*code.co_cellvars}
        for step in dis.get_instructions(code):
            if "LOAD_FAST" in step.opname:
                read.update(leaves(step.argval))
        assert set(inspect.signature(implementation).parameters) <= read | idle, name_of(function)


def test_an_unknown_keyword_is_an_error(calls):
    for function, (args, kwargs) in calls.items():
        if function not in (np.apply_along_axis, np.piecewise):  # they pass keywords on
            ours = functools.reduce(getattr, name_of(function).split(".")[1:], dnp)
            with pytest.raises(TypeError, match=r"keyword|no_such"):
                observed(ours, args, kwargs | {"no_such": 1}, trace=True)
