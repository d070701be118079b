"""Any Python at all gives what a loop over the elements gives, or else an error of the library's.

DUALCAST_PROGRAMS sets how many random programs are tried, or which: ``2000``, or ``500:600``.
"""

import contextlib
import io
import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest

import dualcast as dc
from core.python.oddities import ODDITIES, alone, mixed
from core.python.programs import impure
from dualcast._engine.interpreter import interpreting

SEEDS = range(*map(int, os.environ.get("DUALCAST_PROGRAMS", "60").split(":")))
WORLD = compile(Path(__file__).with_name("world.py").read_text(), "<world>", "exec")
STEP = 1e-6


class Outcome(NamedTuple):
    values: Any
    error: Exception | None
    effects: Any


def outcome(code, route, arrays):
    """What comes of ``route(f, *arrays)``, in a world of its own."""
    names, values, error = {"__name__": __name__}, None, None
    exec(WORLD, names)
    exec(code, names)
    # The graphs are interpreted: building a kernel for each would take most of the time.
    outer = interpreting.set(True)
    with contextlib.redirect_stdout(io.StringIO()) as printed, np.errstate(all="ignore"):
        try:
            values = route(names["f"], *arrays)
        except Exception as raised:
            error = raised
        finally:
            interpreting.reset(outer)
    return Outcome(values, error, (names["effects"](), printed.getvalue()))


def looped(f, *arrays):
    return np.array([f(*elements) for elements in zip(*arrays)], complex)


def survivors(f, *arrays):
    def survives(elements):
        with contextlib.suppress(Exception):
            return f(*elements) is not None
        return False

    return [survives(elements) for elements in zip(*arrays)]


def unfused(f, x, y, n):
    return reverse(impure(f), x, y, n)


def forward(f, x, y, n):
    return dc.jvp(lambda x, y: dc.broadcast(f, x, y, n), (x, y), (np.ones_like(x), 0 * y + 2))


def reverse(f, x, y, n):
    values, pull = dc.vjp(lambda x, y: dc.broadcast(f, x, y, n).real, x, y)
    in_x, in_y = pull(np.ones_like(values))
    return values, in_x + 2 * in_y


ROUTES = {
    "auto": dc.broadcast,
    "fused": lambda f, *arrays: dc.broadcast(f, *arrays, strategy="fused"),
    "jit": lambda f, *arrays: dc.jit(dc.elementwise(f))(*arrays),
}


def agrees(got, expected, may_refuse):
    """Whether there are values to compare. Fails if the errors or the effects are not Python's."""
    if may_refuse and isinstance(got.error, dc.DualcastError):
        return False
    kinds = [kind.__name__ for kind in type(got.error).__mro__]  # each world has its own classes
    if got.error is not None and type(expected.error).__name__ not in kinds:
        raise AssertionError(f"raised {got.error!r}, not {expected.error!r}") from got.error
    assert (got.error is None) == (expected.error is None), f"did not raise {expected.error!r}"
    return got.error is None


def check_values(code, arrays, tolerance):
    expected = outcome(code, looped, arrays)
    for name, route in ROUTES.items():
        got = outcome(code, route, arrays)
        with noting(name):
            if agrees(got, expected, name != "auto"):
                np.testing.assert_allclose(got.values + 0j, expected.values, tolerance, tolerance)
            if got.error is None or name == "auto":
                assert got.effects == expected.effects
    return expected.error is None


def check_slopes(code, arrays, route):
    x, y, n = arrays
    low, middle, high = [outcome(code, looped, (x + h, y + 2 * h, n)) for h in (-STEP, 0, STEP)]
    got = outcome(code, route, arrays)
    with noting(route.__name__):
        if not agrees(got, middle, True) or low.error or high.error:
            return
        assert got.effects == middle.effects
        left, right = (middle.values - low.values) / STEP, (high.values - middle.values) / STEP
        smooth = np.isclose(left, right, 1e-3, 1e-3) & (abs(middle.values) < 1e3)
        np.testing.assert_allclose(got.values[0].real, middle.values.real, 1e-8, 1e-8)
        slopes = ((left + right) / 2)[smooth].real
        np.testing.assert_allclose(got.values[1][smooth].real, slopes, 1e-4, 1e-4)


@contextlib.contextmanager
def noting(text):
    try:
        yield
    except AssertionError as error:
        error.add_note(text)
        raise


def check(source, seed, special):
    rng = np.random.default_rng(seed)
    arrays = *rng.uniform(-2, 2, (2, 4)), rng.permutation(6)[:4]
    with warnings.catch_warnings(action="ignore"), noting(source):
        code = compile(source, "<program>", "exec")
        if not check_values(code, arrays, 1e-8):
            kept = outcome(code, survivors, arrays).values
            arrays = [array[kept] for array in arrays]
            if not any(kept) or not check_values(code, arrays, 1e-8):
                return
        check_slopes(code, arrays, (forward, reverse)[seed % 2])
        check_slopes(code, arrays, unfused)
        if special:
            x = np.float32([0.1, 0.5, 1, np.nan])
            check_values(code, (x, x[[1, 1, 0, 3]], np.arange(4)), 1e-4)


@pytest.mark.parametrize("position", range(len(ODDITIES)))
def test_each_oddity(position):
    kind, text = ODDITIES[position]
    check(alone(position), position, special=kind != "statement" and "x" in text)


@pytest.mark.parametrize("seed", SEEDS)
def test_oddities_in_random_programs(seed):
    check(mixed(seed), seed, special=False)
