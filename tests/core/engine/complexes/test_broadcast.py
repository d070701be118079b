"""Complex numbers in scalar functions, against calling them in Python."""

import cmath
import math
import operator
import os
import random

import numpy as np
import pytest

import dualcast as dc
from core.engine.complexes.support import both_precisions, grid, loss, numeric_gradient, sample
from dualcast.testing import check_grads
from gradients import assert_close, both_modes, eager_and_jit

A = np.array
Z, X = sample(5), sample(5, seed=2).real.copy()
TABLE, SHIFT = sample(12, seed=3), 0.5 - 2j
both_strategies = pytest.mark.parametrize("strategy", ["fused", "sequential"])


def escape_time(c, x):
    z, n = 0, 0
    while abs(z) <= 4 and n < 40:
        z, n = z**2 + c * x, n + 1
    return n - math.log(math.log(abs(z))) if n < 40 else z.real


def cube_root(c, x):
    z = complex(1, x)
    for _ in range(100):
        step = (z**3 - c) / (3 * z * z)
        z -= step
        if abs(step) < 1e-13:
            return z
    raise ArithmeticError("no root")


@dc.scalar_rule(lambda y, z, k: k * y, lambda y, z, k: z * y)
def opaque_exp(z, k):
    return np.exp(np.frombuffer(np.asarray(z * k).tobytes(), y_type(z)).reshape(np.shape(z)))


def y_type(z):
    return np.asarray(z).dtype


@dc.scalar_rule(lambda y, x: 1j * y)
def phasor(x):
    return cmath.exp(1j * x)


FUNCTIONS = {
    "escape time": escape_time,
    "newton": cube_root,
    "sites": lambda z, x: 1 if x > 1 else x * x if x > 0 else 1j if z.real > 0.5 else z / x,
    "parts": lambda z, x: complex(z.imag, x).conjugate() * np.real(z) + np.angle(z) * z.conj(),
    "constructors": lambda z, x: complex(z, z) + complex(imag=x) + np.complex128(x) + x.imag,
    "tables": lambda z, x: TABLE[int(abs(x) * 4)] * TABLE[1] + (1j, 2j)[int(x > 0)] * z + SHIFT,
    "polar": lambda z, x: cmath.rect(*cmath.polar(z * x)) * cmath.log(z, 3 + x) + cmath.pi,
    "cmath": lambda z, x: cmath.sqrt(x) + cmath.tanh(z) ** z + sum(z**k for k in range(3)),
    "order": lambda z, x: max(z, z.conj()) if z and not cmath.isclose(z, x) else 0j,
    "questions": lambda z, x: z if np.iscomplex(z * (x > 0)) else x * np.isreal(x),
    "gradient": lambda z, x: dc.grad(lambda w: abs(w * w + x) if x > 0 else w.imag)(z),
    "rule": lambda z, x: z * phasor(x),
}


def by_python(f, *arrays):
    return A([f(*elements) for elements in zip(*arrays)])


@pytest.mark.filterwarnings("ignore:complex.. argument:DeprecationWarning")
@both_strategies
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients(name, strategy):
    f = FUNCTIONS[name]
    found, expected = dc.broadcast(f, Z, X, strategy=strategy), by_python(f, Z, X)
    assert found.dtype == expected.dtype
    assert_close(found, expected)
    dz = numeric_gradient(lambda z: loss(by_python(f, z, X)), Z)
    dx = numeric_gradient(lambda x: loss(by_python(f, Z, x)), X)
    total = lambda z, x: loss(dc.broadcast(f, z, x, strategy=strategy))
    for mode in ("reverse", "forward"):
        gradient = dc.grad(total, (0, 1), mode=mode)(Z, X)
        assert_close(A(gradient), A([dz, dx]), rtol=1e-5, atol=1e-7)
        assert gradient[1].dtype == X.dtype


@pytest.mark.parametrize("name", ["escape time", "rule"])
def test_second_order_under_jit_and_vmap(name):
    check_grads(dc.jit(dc.vmap(dc.elementwise(FUNCTIONS[name]))), (Z[:, None], X[:, None]))


def test_a_loop_with_complex_functions_is_one_kernel():
    def settle(c):
        z = 0j
        while abs(cmath.cos(z) * c - z) > 1e-6:
            z = cmath.cos(z) * c
        return z

    c = sample(3) * 0.2
    assert "while" in dc.explain(settle, c).graph
    assert dc.explain(settle, c).source.count("define ") == (
        dc.explain(lambda c: c * c, c).source.count("define ")
    )
    assert_close(dc.broadcast(settle, c, strategy="fused"), by_python(settle, c))


@both_strategies
@both_modes
def test_captured_values_get_gradients_and_are_never_stale(strategy, mode):
    def total(w, table):
        f = lambda x: w * x + table[int(x > 0)] * table[2]
        return loss(dc.broadcast(f, X, strategy=strategy))

    for w in (1j, 2 - 1j):
        dw, dtable = dc.grad(total, (0, 1), mode=mode)(w, Z)
        assert_close(dw, numeric_gradient(lambda w: total(complex(w), Z), w), rtol=1e-6)
        assert_close(dtable, numeric_gradient(lambda t: total(w, t), Z), rtol=1e-6)  # noqa: B023


@both_modes
def test_a_function_with_state_has_cmath_too(mode):
    def total(z):
        seen = [0j]

        def f(v):
            seen.append(cmath.exp(v * seen[-1]) + cmath.polar(v)[1])
            return seen[-1]

        return loss(dc.broadcast(f, z * 0.5))

    assert_close(dc.grad(total, mode=mode)(Z), numeric_gradient(total, Z), rtol=1e-6)


@both_strategies
@pytest.mark.parametrize(
    ("f", "given", "expected"),
    [
        (lambda v: v * 1j, "float32", "complex64"),
        (lambda v: 1j if v else 0, "float32", "complex64"),
        (lambda v: 1j * v, "int8", "complex128"),
        (lambda v: cmath.exp(v), "complex64", "complex64"),
        (lambda v: cmath.phase(v), "complex64", "float32"),
        (lambda v: abs(v) if v else 0.5, "complex64", "float32"),
        (lambda v: v * np.float64(2), "complex64", "complex128"),
        (lambda v: v * (1j * np.float64(2)), "complex64", "complex64"),
        (lambda v: v if v > 5 else 1j, "float64", "complex128"),
    ],
)
def test_the_results_dtype(f, given, expected, strategy):
    x = np.arange(2).astype(given)
    found = dc.broadcast(f, x, strategy=strategy)
    assert found.dtype == expected
    assert_close(found, by_python(f, x), rtol=1e-6)


def outcome(f, *args):
    try:
        return f(*args)
    except (ArithmeticError, ValueError, TypeError) as error:
        return type(error)


UNARY = "sqrt exp log log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh phase"
RAISING = {
    **{name: getattr(cmath, name) for name in UNARY.split()},
    "rect": lambda z: cmath.rect(z.real, z.imag),
    "divide": lambda z: 2 / complex(z),
    "power": lambda z: 0j ** complex(z) if cmath.isfinite(z) else 0j,
    "less": lambda z: complex(z) < 1j if z.real == 1 else False,
}


@pytest.mark.parametrize("name", RAISING)
def test_python_and_the_kernel_raise_for_the_same_elements(name):
    f = RAISING[name]
    kernel = dc.jit(lambda z: dc.broadcast(f, z, strategy="fused"))  # Python is not asked again
    for z in grid([0, 1, 2, 720, math.inf, math.nan], complex):
        expected, found = outcome(f, z), outcome(kernel, A([z]))
        if isinstance(expected, type):
            assert found is expected, z
        else:
            assert not isinstance(found, type), z
            if np.isfinite(z):
                assert_close(found[0], expected, atol=1e-15)


@pytest.mark.parametrize("op", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_a_real_beside_a_complex_has_this_pythons_zeros(op):
    """They pick the side of a cut, and changed in Python 3.14."""

    def both(x, z):
        return op(x, z), op(z, x)

    def bits(results):
        return A(results).tobytes()

    z = grid([0, 2], complex)
    x, z = [a.ravel() for a in np.broadcast_arrays(A([[-4.0], [4.0]]), z[z != 0])]
    expected = [both(*pair) for pair in zip(x.tolist(), z.tolist())]
    fused = dc.broadcast(lambda x, z: both(float(x), complex(z)), x, z, strategy="fused")
    assert bits(fused) == bits(A(expected).T)
    traced = [dc.vjp(both, *pair)[0] for pair in zip(x.tolist(), z.tolist())]
    assert bits(traced) == bits(expected)


TERMS = [
    *("({0} + {1})", "({0} - {1})", "({0} * {1})", "({0} / (3 + abs({1}) + {1}))", "({0} ** 2)"),
    *("(-{0})", "({0}).real", "({0}).imag", "({0}).conjugate()", "abs({0} + 0.1)"),
    *("cmath.sqrt({0} + 0.3j)", "np.tanh({0} * 0.5)", "cmath.exp(1j * ({0}).real)"),
    "complex(({0}).imag, ({1}).real)",
    "({0} if ({1}).real > 0.11 else {2})",
    "max({0}, {1} + 0.01, key=abs)",
]


def random_program(rng):
    """Its variables are real or complex, Python's or NumPy's, as the element decides."""

    def term(depth=2):
        if not depth or rng.random() < 0.2:
            return rng.choice(["z", "x", "a", "b", "a", "b", "0.5j", "(2)", "(0.25)"])
        return rng.choice(TERMS).format(*[term(depth - 1) for _ in range(3)])

    source = f"""def f(z, x):
    a, b, n = {rng.choice(["0", "x", "1j", "z"])}, {rng.choice(["1.5", "x", "z"])}, 0
    while n < 2 + x:
        a, n = {term()} * 0.5, n + 1
        if abs(a) > 1.37:
            {rng.choice(["break", "continue", f"return {term()}"])}
        b = {term()} * 0.5
    return {term()} + a * z + b"""
    exec(source, scope := {"np": np, "cmath": cmath})
    return scope["f"], source


@pytest.mark.parametrize("seed", range(int(os.environ.get("DUALCAST_PROGRAMS", "8"))))
def test_random_programs(seed):
    f, source = random_program(random.Random(seed))
    print(source)
    if (plan := dc.explain(f, Z, X)).strategy != "fused":
        assert "changes its type" in plan.reason
        return
    total = lambda z: loss(dc.broadcast(f, z, X, strategy="fused"))
    value, gradient = dc.value_and_grad(total)(Z)
    plain = lambda z: loss(by_python(f, z, X))
    assert_close(value, plain(Z))
    assert_close(gradient, numeric_gradient(plain, Z), rtol=1e-5, atol=1e-6)


def test_an_error_names_its_complex_element():
    def f(z):
        if z.imag < 0:
            raise ValueError(f"{z} is below")
        return z

    for run in (dc.elementwise(f), dc.jit(dc.elementwise(f))):
        with pytest.raises(ValueError, match=r"\(1-2j\) is below \(at index 1\)"):
            run(A([1j, 1 - 2j]))


@pytest.mark.parametrize("f", [float, int, round, math.sin, np.float64, lambda z: z.is_integer()])
def test_a_kernel_never_drops_an_imaginary_part(f):
    assert dc.explain(lambda z: f(z), Z).strategy == "sequential"


@eager_and_jit
@both_modes
@pytest.mark.parametrize("dtype", both_precisions)
def test_a_scalar_rule_gives_the_complex_derivative(run, mode, dtype):
    z, k = Z.astype(dtype), X.astype(dtype).real[:1]
    dz, dk = run(dc.grad(lambda z, k: loss(opaque_exp(z, k)), (0, 1), mode=mode))(z, k)
    assert (dz.dtype, dk.dtype) == (z.dtype, k.dtype)
    assert_close(dz, numeric_gradient(lambda z: loss(np.exp(z * X[:1])), Z), rtol=1e-4)
    assert_close(dk, numeric_gradient(lambda k: loss(np.exp(Z * k)), X[:1]), rtol=1e-4)


def test_a_rule_on_a_ufunc_covers_complex_calls():
    special = pytest.importorskip("scipy.special")
    with pytest.raises(dc.NoRuleError, match="wofz"):
        dc.grad(lambda z: loss(special.wofz(z)))(Z)
    dc.scalar_rule(lambda y, z: 2j / math.sqrt(math.pi) - 2 * z * y)(special.wofz)
    check_grads(lambda x: special.wofz(x + 0.5j), (X,))
    check_grads(dc.elementwise(lambda z: special.wofz(z) if z.imag > 0 else z), (Z,))


def test_a_scalar_rule_that_cannot_be_right_is_refused():
    with pytest.raises(dc.DTypeError, match="custom_jvp"):
        dc.grad(dc.scalar_rule(lambda y, z: z / y)(lambda z: abs(z)))(1j)
    with pytest.raises(dc.DTypeError, match="function is real"):
        dc.grad(dc.scalar_rule(lambda y, x: 1j)(lambda x: x))(1.0)
    with pytest.raises(dc.DTypeError, match="complex result"):
        dc.scalar_rule(lambda y, x: 1j)(lambda x: np.asarray(x).copy() * 1j)(X)
