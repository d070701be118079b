"""Every supported function and method, against plain NumPy and finite differences.

``DUALCAST_TEST_EXAMPLES=50`` draws more shapes, axes and layouts for each row, checks second
derivatives at each, and compiles every row.
"""

import os
import warnings

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, example, given, settings

import dualcast as dc
from core.numpy.oracle import EAGER, assert_same, leaves, real_parts, reverse, total
from core.numpy.row import FIRST, all_rows, cases
from tools.list_functions import PAGE, page, registered

ROWS = all_rows()
EXAMPLES = int(os.environ.get("DUALCAST_TEST_EXAMPLES", "0"))
REFUSALS = (ArithmeticError, IndexError, RuntimeError, TypeError, ValueError)
#: Calls that a newer NumPy deprecates, and that work on traced arrays as long as it has them.
_STILL_SUPPORTED = r"numpy\.fix is deprecated|numpy\.dot received arrays|Passing several require"
every_row = pytest.mark.parametrize("row", ROWS, ids=str)


def sorted_by_numpy(row, case, args):
    """The row with only the expressions that NumPy accepts, and each of the others."""
    accepted, refused = [], []
    for part in row.parts():
        try:
            part.reference(case)(*args)
            accepted += part.expressions
        except REFUSALS:
            refused.append(part)
    return row.only(accepted) if accepted else None, refused


def check_values(row, case):
    args = row.arguments(case)
    expected = row.reference(case)(*args)
    for name, transform in EAGER.items():
        if row.static or name != "vmap":
            found = transform(row.function(case))(*case.laid_out(args))
            assert_same(found, expected, name, row.tolerance)


def check_derivatives(row, case):
    if row.order:
        order = row.order if case is FIRST or EXAMPLES else 1
        dc.testing.check_grads(row.function(case), case.laid_out(row.arguments(case)), order)


def is_regular(row, case):
    """Not so at, say, the deviation of one element, whose slope is NaN."""
    f, args = row.function(case), row.arguments(case)
    slopes = dc.grad(total(f), tuple(range(len(args))))(*args)
    return all(np.isfinite(x).all() for x in (*real_parts(f(*args)), *slopes))


@every_row
@settings(
    max_examples=EXAMPLES or 2,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@example(case=FIRST)
@given(case=cases)
def test_values_shapes_dtypes_and_derivatives(row, case):
    with warnings.catch_warnings(action="error" if case is FIRST else "ignore"):
        warnings.filterwarnings("ignore", _STILL_SUPPORTED, DeprecationWarning)
        if case is not FIRST:
            row, refused = sorted_by_numpy(row, case, row.arguments(case))
            for part in refused:
                with pytest.raises(REFUSALS):
                    reverse(part.function(case))(*part.arguments(case))
            if row is None:
                return
        check_values(row, case)
        try:
            check_derivatives(row, case)
        except AssertionError:
            if case is FIRST:
                raise
            for part in row.parts():
                if is_regular(part, case):
                    check_derivatives(part, case)


def gradient(row):
    if not row.order:
        return lambda *args: ()
    return dc.grad(total(row.function()), tuple(range(len(row.variables))))


STATIC = [row for row in ROWS if row.static]


# Compiling is slow. On a mock device every row is staged, and its graph interpreted.
@pytest.mark.parametrize("start", range(0, len(STATIC), 6 if EXAMPLES else 48))
def test_under_jit(start):
    group = STATIC[start : start + 6] if EXAMPLES else STATIC[start : start + 48 : 8]
    both = lambda row, args: (row.function()(*args), gradient(row)(*args))
    found = dc.jit(lambda *args: list(map(both, group, args)))(*[r.arguments() for r in group])
    for row, result in zip(group, found):
        assert_same(result, both(row, row.arguments()), row, 4 * row.tolerance)


@pytest.mark.parametrize("row", [row for row in ROWS if not row.static], ids=str)
def test_a_shape_that_depends_on_the_data_is_refused_by_jit_and_vmap(row):
    for part in row.parts():
        for transform in (dc.jit, EAGER["vmap"]):
            with pytest.raises(dc.TracingError):
                transform(part.function())(*part.arguments())


@every_row
def test_float32(row):
    args = [x.astype(np.float32) for x in row.arguments()]
    dtypes = lambda result: [np.asarray(x).dtype for x in leaves(result)]
    assert dtypes(reverse(row.function())(*args)) == dtypes(row.reference()(*args))
    for low, high in zip(gradient(row)(*args), gradient(row)(*row.arguments())):
        assert low.dtype == np.float32
        error = row.tolerance / 64 * 1e-3
        np.testing.assert_allclose(low, high, rtol=error, atol=error)


def with_last(x, value):
    return np.append(x.flat[:-1], value).reshape(x.shape) if x.ndim else x


UNUSUAL = {
    "int64": lambda x: (3 * x).astype(np.int64),
    "uint8": lambda x: abs(30 * x).astype(np.uint8),
    "float16": lambda x: x.astype(np.float16),
    "ties": np.round,
    "nan": lambda x: with_last(x, np.nan),
    "inf": lambda x: with_last(x, np.inf),
    "empty": lambda x: x[..., :0] if x.ndim else x,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("row", [row for row in ROWS if row.unusual], ids=str)
def test_unusual_arguments(row):
    """What NumPy accepts gives NumPy's result."""
    for kind, change in UNUSUAL.items():
        if "int" in kind and not row.static:
            continue  # only jit and vmap trace integers
        args = [change(x) for x in row.arguments()]
        accepted, _ = sorted_by_numpy(row, FIRST, args)
        for part in accepted.parts() if accepted else ():
            try:
                found = EAGER["vmap" if row.static else "vjp"](part.function())(*args)
            except dc.ShapeError:
                if kind == "empty":
                    continue  # for a median, say, NumPy warns and gives NaN
                raise
            both = found, part.reference()(*args)
            both = both if row.same_poles else dc.tree_map(lambda x: x + 0 * x, both)
            assert_same(*both, (kind, str(part)), row.tolerance)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("row", [row for row in ROWS if row.unusual], ids=str)
def test_complex_arguments(row):
    """NumPy's result and the right derivative, or a refusal."""
    args = [x + 0.7j * np.cos(3 * x) for x in row.arguments()]
    accepted, _ = sorted_by_numpy(row, FIRST, args)
    for part in accepted.parts() if accepted else ():
        try:
            found = reverse(part.function())(*args)
        except (dc.DTypeError, dc.NoRuleError):
            continue
        assert_same(found, part.reference()(*args), str(part), 4 * row.tolerance)
        if row.order and all(np.isfinite(x).all() for x in leaves(found)):
            dc.testing.check_grads(part.function(), args, 1, modes=["reverse"])


def test_every_registered_function_has_a_row():
    mentioned = {id(found) for row in ROWS for found in row.mentions()}
    assert not [name for name, function in registered().items() if id(function) not in mentioned]


def test_the_manual_lists_the_registered_functions():
    assert PAGE.read_text() == page(), "run python tools/list_functions.py"
