"""What holds for arithmetic holds for library calls, special functions, roots and adapted code."""

import math

import numpy as np
import pytest
import scipy

import dualcast as dc
import dualcast.numpy as dnp
import dualcast_layers as nn

X = np.array([0.3, 0.7, 1.2])
A = np.random.default_rng(0).normal(size=(3, 3)) + 3 * np.eye(3)


def by_sparse_jacobian(f):
    return lambda x: dc.sparse_jacobian(lambda x: f(x)[None])(x).toarray()[0]


def strictly(f):
    def gradient(x):
        with dc.strict():
            return dc.grad(f)(x)

    return gradient


GRADIENTS = {
    "reverse": dc.grad,
    "forward": lambda f: dc.grad(f, mode="forward", chunk=1),
    "jit": lambda f: dc.jit(dc.grad(f)),
    "checkpoint": lambda f: dc.grad(dc.checkpoint(f)),
    "adapt": lambda f: dc.grad(dc.adapt(f)),
    "sparse": by_sparse_jacobian,
    "strict": strictly,
}
each_gradient = pytest.mark.parametrize("gradient", GRADIENTS.values(), ids=GRADIENTS)


@each_gradient
def test_one_commit_and_the_same_draws(gradient):
    calls = dc.State(0)

    def f(x):
        calls.value += 1
        return np.linalg.solve(A + dc.random.normal((3, 3)), x).sum()

    noise, after = dc.random.normal((3, 3)), dc.random.uniform()
    dc.seed(0)
    np.testing.assert_allclose(gradient(f)(X), np.linalg.inv(A + noise).sum(0))
    assert calls.value == 1 and dc.random.uniform() == after


@each_gradient
def test_a_library_call_that_fails_commits_nothing(gradient):
    calls = dc.State(0)

    def f(x):
        calls.value += 1
        return dc.random.uniform() * np.linalg.cholesky(-np.diag(x)).sum()

    first = dc.random.uniform()
    dc.seed(0)
    with pytest.raises(np.linalg.LinAlgError):
        gradient(f)(X)
    assert calls.value == 0 and dc.random.uniform() == first


def exp_at(x):
    y = x.copy()
    np.exp.at(y, [0, 1, 2])
    return y


SPELLINGS = [
    lambda x: np.exp(x, where=x > 0, out=dnp.zeros(3)),
    lambda x: x.__array_namespace__().exp(x),
    lambda x: np.exp(x + 0j).real,
    lambda x: np.piecewise(x, [x > 0], [np.exp]),
    lambda x: np.apply_along_axis(np.exp, 0, x),
    dnp.vectorize(lambda t: np.exp(t)),
    exp_at,
]


@each_gradient
def test_no_spelling_bypasses_the_rule_of_a_ufunc(gradient):
    dc.scalar_rule(lambda y, x: 100.0)(np.exp)
    total = lambda x: sum(f(x).sum() for f in SPELLINGS)
    np.testing.assert_allclose(gradient(total)(X), 100 * len(SPELLINGS))


@each_gradient
def test_a_root_uses_the_rule_of_its_residual(gradient):
    square = dc.custom_vjp(lambda z: z * z)
    square.defvjp(lambda z: (z * z, None), lambda _, g: (10 * g,))
    f = lambda a: dc.root(lambda z: square(z) - a, np.sqrt(X)).sum()
    np.testing.assert_allclose(gradient(f)(X), 0.1)


def test_a_sparse_pattern_is_that_of_the_rule_which_holds_now():
    rounded = dc.custom_jvp(np.round)
    jacobian = dc.sparse_jacobian(lambda x: rounded(x))
    for tangent in (lambda t: 2 * t, lambda t: t[::-1]):
        rounded.defjvp(lambda xs, ts, tangent=tangent: (np.round(xs[0]), tangent(ts[0])))
        np.testing.assert_array_equal(jacobian(X).toarray(), tangent(np.eye(3)))


def test_a_sparse_jacobian_shares_nothing_with_the_next():
    jacobian = dc.sparse_jacobian(lambda x: x[1:] * x[:-1])
    first = jacobian(X)
    expected = first.toarray()
    first.data[:], first.indices[:], first.indptr[:] = 0, 0, 0
    np.testing.assert_array_equal(jacobian(X).toarray(), expected)


def test_a_root_is_differentiable_in_the_module_that_it_calls():
    layer = nn.Linear(3, 3).to(np.float64)
    solved = lambda m: np.linalg.solve(np.eye(3) - m.weight, m.bias)
    point = solved(layer)
    found = dc.jit(dc.grad(lambda _: dc.root(lambda z: layer(z) - z, point).sum()))(layer)
    for name, expected in dc.grad(lambda m: solved(m).sum())(layer).items():
        np.testing.assert_allclose(found[name], expected)


#: Each is NaN or infinite, or has such a slope, at -1 or 0.
PARTIAL = {
    "logit": scipy.special.logit,
    "gammaln": scipy.special.gammaln,
    "xlogy": lambda x: scipy.special.xlogy(x, x),
    "complex power": lambda x: ((x + 0j) ** -1.5).real,
    "interp": lambda x: np.interp(np.log(x), [-5, 0], [1.0, 2.0]),
    "softmax": lambda x: dc.special.softmax(np.stack([np.log(x), x]), axis=0)[0],
    "root": lambda x: dc.root(lambda z: z * z - x, np.sqrt(x)),
}


@pytest.mark.parametrize("way", ["reverse", "forward", "jit"])
@pytest.mark.parametrize("f", PARTIAL.values(), ids=PARTIAL)
def test_a_selection_hides_what_is_not_finite(f, way):
    with np.errstate(all="ignore"):
        found = GRADIENTS[way](lambda x: np.where(x > 0, f(x), 0).sum())(np.array([-1, 0, 0.4]))
    slope = np.diff(f(np.array([0.4 - 1e-6, 0.4 + 1e-6])))[0] / 2e-6
    np.testing.assert_allclose(found, [0, 0, slope], rtol=1e-6)


WITH_A_CONSTANT = {
    "solve": lambda x, c: np.linalg.solve(c, x),
    "lstsq": lambda x, c: np.linalg.lstsq(c, x)[0],
    "convolve": lambda x, c: np.convolve(x, c[0]),
    "interp": lambda x, c: np.interp(x, [0, 1, 2], c[0]),
    "xlogy": lambda x, c: scipy.special.xlogy(c[0], x),
    "fft": lambda x, c: np.fft.ifft(np.fft.fft(x) * c[0]).imag,
    "root": lambda x, c: dc.root(lambda z: c @ z - x, np.linalg.solve(c, x)),
    "adapt": dc.adapt(lambda x, c: c.dot(x) * math.sin(x[0])),
}


@pytest.mark.parametrize("f", WITH_A_CONSTANT.values(), ids=WITH_A_CONSTANT)
def test_a_changed_constant_reaches_jit_and_no_pullback(f):
    constant = A.copy()
    jitted = dc.jit(lambda x: f(x, constant))
    y, pullback = dc.vjp(lambda x: f(x, constant), X)
    before = pullback(np.ones_like(y))
    np.testing.assert_allclose(jitted(X), y, atol=1e-12)
    constant[0] += [1, 2, 4]
    y[...] = 0
    np.testing.assert_array_equal(pullback(np.ones_like(y)), before)
    np.testing.assert_allclose(jitted(X), f(X, constant), atol=1e-12)


@pytest.mark.parametrize(
    "write",
    [
        lambda x: np.fill_diagonal(x, 0),
        lambda x: np.add.at(x, 0, 1),
        lambda x: np.nan_to_num(x, copy=False),
        lambda x: np.fft.irfft(np.fft.rfft(x), 3, out=x),
        lambda x: np.einsum("ii->i", x).fill(0),
        lambda x: scipy.special.erf(x, out=x),
        dc.adapt(lambda x: np.asarray(x).fill(0)),
    ],
)
def test_no_function_writes_to_an_input(write):
    with pytest.raises(dc.TracingError, match="input of a transform"):
        dc.vjp(write, A.copy())


def grids(np):
    x, y = np.meshgrid(np.linspace(0, 1, 3), np.linspace(1, 2, 3))
    filled = np.zeros((3, 3))
    filled[:, 1:] = 2.0
    return x * y + filled + np.diag(np.linspace(1, 2, 3))


ON_A_CONSTANT = {
    "mask": lambda x, c: (x * c)[c > 2].sum(),
    "branch": lambda x, c: x.sum() if c.max() > 3 else -x.sum(),
    "conversion": lambda x, c: x[0] * math.sin(c[1, 1]) * abs(complex((c * 1j)[0, 1])),
    "scipy": lambda x, c: (scipy.linalg.expm(c) @ x).sum(),
    "ufunc without a rule": lambda x, c: (scipy.special.j0(c) * x).sum(),
    "function without a rule": lambda x, c: (np.emath.sqrt(c) * x).sum(),
    "sparse": lambda x, c: (scipy.sparse.csr_array(c) @ x).sum(),
}


@pytest.mark.parametrize("f", ON_A_CONSTANT.values(), ids=ON_A_CONSTANT)
def test_what_the_drop_in_makes_of_constants_is_known_under_jit(f):
    def in_a_loop(x):
        grid = grids(dnp)
        return dc.scan(lambda _, row: (f(row, grid * 1), None), 0.0, x[None])[0]

    expected = dc.grad(f)(X, grids(np))
    for g in (lambda x: f(x, grids(dnp)), in_a_loop):
        np.testing.assert_allclose(dc.jit(dc.grad(g))(X), expected)


def test_only_constants_are_known_under_jit_and_they_are_never_stale():
    cell, table = dc.State(X), X.copy()
    for source in (lambda x: x, lambda x: cell, lambda x: dc.random.normal(3)):
        with pytest.raises(dc.TracingError, match="no single known value"):
            dc.jit(lambda x, source=source: float((grids(dnp) + source(x)).sum()))(X)
    total = dc.jit(lambda x: x * float((grids(dnp) + table).sum()))
    for _ in range(2):
        table += 1
        assert total(1.0) == pytest.approx((grids(np) + table).sum())


def test_a_value_that_a_branch_has_seen_is_no_constant():
    @dc.checkpoint
    def f(x):
        y = 2 * x
        return float((y + 1).sum()) if y.sum() > 0 else 0.0

    with pytest.raises(dc.TracingError, match="drop the derivative"):
        dc.grad(f)(X)
