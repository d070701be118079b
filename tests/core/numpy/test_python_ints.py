"""A Python int that is traced gives Python's result, or raises. It never wraps around."""

import itertools
import math
import operator
import sys

import numpy as np
import pytest

import dualcast as dc
from dualcast._engine.boundary import lower
from dualcast._engine.ops.higher_order import check
from dualcast._engine.stage import trace
from gradients import eager_and_jit

LEAST, MOST = -(2**63), 2**63 - 1
EDGES = [0, 1, -1, 2, -2, 3, 39, 40, 62, 63, 64, 2**31, -(2**32), 3037000499, 3037000500, 2**62]
EDGES += [MOST - 1, MOST, LEAST + 1, LEAST]


def too_large():
    return pytest.raises(dc.DTypeError, match=r"(?s)Python int.*64 bits.*float")


def factorial(n):
    return dc.while_loop(lambda s: s[0] <= n, lambda s: (s[0] + 1, s[1] * s[0]), (1, 1))[1]


def powers_of_ten(n):
    return dc.scan(lambda c, _: (c * 10, None), 1, length=n)[0]


def assert_as_python(run, expected):
    if LEAST <= expected <= MOST:
        assert run() == expected
    else:
        with too_large():
            run()


@pytest.mark.parametrize("name", ["add", "sub", "mul", "floordiv", "pow", "lshift"])
def test_operators_on_two_traced_ints(name):
    function, a, b = getattr(operator, name), dc.State(0), dc.State(0)
    compiled = dc.jit(lambda: function(a.value, b.value))
    for x, y in itertools.product(EDGES, EDGES):
        if (name in ("pow", "lshift") and not 0 <= y <= 64) or (name, y) == ("floordiv", 0):
            continue
        a.value, b.value = x, y
        assert_as_python(compiled, function(x, y))


@pytest.mark.parametrize(
    "f",
    [
        *(lambda n: n + 1, lambda n: -2 + n, lambda n: n - 1, lambda n: n - LEAST, lambda n: 1 - n),
        *(lambda n: n * 2, lambda n: 3 * n, lambda n: n * -1, lambda n: n * 0, lambda n: n**2),
        *(lambda n: -n, abs, lambda n: divmod(n, -1)[0], lambda n: n + (n > 0)),
    ],
)
def test_operators_on_one_traced_int(f):
    cell = dc.State(0)
    compiled = dc.jit(lambda: f(cell.value))
    for cell.value in EDGES:
        assert_as_python(compiled, f(cell.value))


def test_a_while_loop_is_exact_up_to_the_last_bit():
    assert dc.jit(factorial)(20) == math.factorial(20)
    assert dc.vmap(factorial)(np.array([3, 20])).tolist() == [6, math.factorial(20)]
    assert factorial(25) == math.factorial(25)
    with too_large():
        dc.jit(factorial)(21)
    with too_large():
        dc.vmap(factorial)(np.array([3, 21]))
    with too_large():
        dc.jit(dc.grad(lambda x: x / factorial(25)))(1.0)


def test_a_scan_takes_its_steps_in_python_where_it_can():
    assert powers_of_ten(25) == 10**25
    assert dc.scan(lambda c, _: (c + 1, None), 2**70, length=2)[0] == 2**70 + 2
    assert dc.scan(lambda c, _: ((c * 7**22 + 1) % 2**64, None), 1, length=2)[0] == (
        ((7**22 + 1) * 7**22 + 1) % 2**64
    )
    for mode in ("forward", "reverse"):
        assert dc.grad(lambda x: x * float(powers_of_ten(25)), mode=mode)(1.0) == 1e25
    assert dc.jit(powers_of_ten)(18) == 10**18
    with too_large():
        dc.jit(powers_of_ten)(19)


@pytest.mark.parametrize(("first", "step"), [(MOST - 2, 1), (LEAST + 2, -1), (0, 2**62 - 1)])
def test_a_counter_near_the_end(first, step):
    count = dc.jit(lambda n: dc.scan(lambda c, _: (c + step, None), first, length=n)[0])
    assert count(2) == first + 2 * step
    with too_large():
        count(3)


def test_the_largest_int_serves_as_a_sentinel():
    def step(carry, x):
        i, first = carry
        return (i + 1, dc.cond((x > 0) & (i < first), lambda: i, lambda: first)), None

    find = dc.jit(lambda xs: dc.scan(step, (0, sys.maxsize), xs)[0][1])
    assert [find(np.array([0, 0, 1, 1])), find(np.zeros(4, int))] == [2, sys.maxsize]


def test_only_the_branch_that_is_taken_overflows():
    def f(p):
        n = dc.cond(p, lambda: 2**62, lambda: 1)
        return dc.cond(p, lambda: n, lambda: n * 4), n

    assert dc.vmap(f)(np.array([True, False]))[0].tolist() == [2**62, 4]
    with too_large():
        dc.jit(lambda p: f(p)[1] * 4)(np.True_)
    with too_large():
        dc.jit(lambda p: dc.cond(p, lambda: 2**63, lambda: 1))(np.True_)


def test_an_int_is_not_cut_to_a_narrower_dtype():
    small = np.int8(1)
    chosen = dc.jit(lambda p: dc.cond(p, lambda: 300, lambda: small))
    added = dc.jit(lambda n: dc.scan(lambda c, _: (c + 100, c + small), 0, length=n)[1])
    assert (chosen(np.False_), added(2).tolist()) == (1, [1, 101])
    for run in (lambda: chosen(np.True_), lambda: added(4)):
        with pytest.raises(OverflowError, match="does not fit in the int8"):
            run()


@eager_and_jit
@pytest.mark.parametrize(("first", "dtype"), [(100_000, np.int32), (10**10, np.int64)])
def test_an_int_is_pythons_in_the_step_that_makes_it_numpys(run, first, dtype):
    step, xs = lambda c, x: c * c % 7 + x, np.array([1, 2], dtype)
    scanned = lambda xs: dc.scan(lambda c, x: (step(c, x), None), first, xs)[0]
    body = lambda xs: lambda s: (s[0] + 1, step(s[1], xs[s[0]]))
    counted = lambda xs: dc.while_loop(lambda s: s[0] < 2, body(xs), (0, first))[1]
    assert run(scanned)(xs) == run(counted)(xs) == step(step(first, xs[0]), xs[1])


@eager_and_jit
def test_numpys_ints_wrap_as_in_numpy(run):
    last = run(lambda: dc.scan(lambda c, _: (c * 10, None), np.int64(1), length=25)[0])()
    assert last == np.prod(np.full(25, 10))


def test_an_ordinary_counter_is_not_checked():
    def loops():
        up = dc.while_loop(lambda i: i < 9, lambda i: i + 1, 0)
        return [lower(up), lower(dc.scan(lambda i, _: (i - 2, i + 5), 100, length=3)[0])]

    assert check not in trace(loops, [])[0].primitives


@pytest.mark.skipif("opencl" not in dc.backends(), reason="needs a device")
def test_on_a_device():
    def total(xs):
        return dc.scan(lambda c, x: ((c[0] * c[0], c[1] + x * c[0]), None), (2, 0.0), xs)[0][1]

    def ones(n):
        return dc.to_device(np.ones(n, np.float32), "opencl")

    assert dc.to_numpy(dc.jit(total)(ones(5))) == 2 + 4 + 16 + 256 + 65536
    with too_large():
        dc.jit(total)(ones(6))
    steps = dc.State(MOST - 1)

    @dc.jit
    def step(x):
        steps.value += 1
        return 2 * x

    step(ones(2))
    with too_large():
        step(ones(2))
    assert steps.value == MOST
