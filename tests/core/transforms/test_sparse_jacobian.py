"""``sparse_jacobian`` against the dense Jacobian and finite differences, and the work it takes."""

import math
import pickle
import subprocess
import sys

import numpy as np
import pytest

import dualcast as dc
import dualcast.numpy as dnp

sparse = pytest.importorskip("scipy.sparse")
from dualcast._transforms.sparse import compression, recording  # noqa: E402

N = 12
X = np.random.default_rng(0).uniform(0.5, 1.5, N)
BAND = np.eye(N) * 2 - np.eye(N, k=1) - np.eye(N, k=-1)
ORDER = np.random.default_rng(1).permutation(N)


@dc.custom_jvp
def straight_through(x):
    return np.round(x)


straight_through.defjvp(lambda xs, ts: (straight_through(*xs), ts[0]))


@dc.custom_vjp
def opaque_square(x):
    return np.asarray(x) ** 2


opaque_square.defvjp(lambda x: (x * x, x), lambda x, g: (2 * x * np.asarray(g),))
declared = dc.scalar_rule(lambda y, x: 3 * x * x)(lambda x: float(x) ** 3)


def newton(a):
    x = a + 1
    while abs(x * x - a) > 1e-13:
        x = (x + a / x) / 2
    return x


def assigned(x):
    out = dnp.zeros(N)
    out[ORDER[:4]] = x[:4] ** 2
    out[-1] += x[0]
    return out


def diffuse(u, _):
    return u + 0.1 * np.sin(np.roll(u, 1)), u[0]


#: Each function, and the number of entries in its pattern.
CASES = {
    "elementwise": (lambda x: np.sin(x) * x, N),
    "stencil": (lambda x: x[2:] - 2 * x[1:-1] + x[:-2], 3 * (N - 2)),
    "permuted": (lambda x: x[ORDER] ** 2, N),
    "assigned": (assigned, 5),
    "sorted": (np.sort, N),
    "matrix": (lambda x: BAND @ np.exp(x), 3 * N - 2),
    "matrix_on_the_right": (lambda x: x.reshape(3, 4) @ BAND[:4, :4], 30),
    "sparse_matrix": (lambda x: sparse.csr_array(np.triu(BAND)) @ np.exp(x), 2 * N - 1),
    "sparse_on_the_right": (lambda x: x.reshape(3, 4) @ sparse.csc_matrix(BAND[1:5, :4]), 27),
    "sparse_and_complex": (lambda x: abs(sparse.csr_array(1j * BAND) @ (x + 1j)), 3 * N - 2),
    "stacked_systems": (lambda x: np.linalg.inv(x.reshape(3, 2, 2) + np.eye(2)), 48),
    "spectra": (lambda x: abs(np.fft.rfft(x.reshape(4, 3), axis=0)), 36),
    "special": (lambda x: dc.special.xlogy(x, dc.special.ndtr(np.roll(x, 1))), 2 * N),
    "roots": (lambda x: dc.root(lambda y, a: y * y - a, np.sqrt(X), x), N),
    "two_matrices": (lambda x: x.reshape(3, 2, 2) @ x.reshape(3, 2, 2), 36),
    "row_sums": (lambda x: x.reshape(4, 3).sum(1), N),
    "maxima": (lambda x: x.reshape(4, 3).max(0), N),
    "maximum": (lambda x: np.maximum(x[:6], x[6:]), N),
    "cumsum": (lambda x: np.cumsum(x.reshape(3, 4), axis=0), 24),
    "outer": (lambda x: x[:3, None] * x[None, 3:5], 12),
    "windows": (lambda x: np.lib.stride_tricks.sliding_window_view(x, 3).prod(-1), 30),
    "gradient": (dc.grad(lambda x: np.sum((x[1:] - x[:-1] ** 2) ** 2) + x[ORDER].sum()), 3 * N - 2),
    "where": (lambda x: np.where(x > 1, np.sqrt(x - 1), np.roll(x, 1)), N),
    "mask": (lambda x: x[x > 1] ** 2, int((X > 1).sum())),
    "stopped": (lambda x: x * dc.stop_gradient(x.sum()) + np.floor(x[::-1]), N),
    "constant": (lambda x: np.ones(3), 0),
    "empty": (lambda x: x[:0], 0),
    "scalar": (lambda x: x[1] * x[5], 2),
    "narrowed": (lambda x: x.astype(np.float32) * 2, N),
    "through_complex": (lambda x: np.abs(np.exp(x[:6] + 1j * x[6:]) + 1), N),
    "kernel": (lambda x: dc.broadcast(lambda a, b: (a * a, b)[0], x, x[::-1]), N),
    "kernel_with_loop": (lambda x: dc.broadcast(newton, x), N),
    "kernel_with_table": (lambda x: dc.broadcast(lambda i: x[i] * x[i - 1], np.arange(N)), 2 * N),
    "scan": (lambda x: dc.scan(diffuse, x, length=2)[0], 3 * N),
    "scan_over_rows": (lambda x: dc.scan(lambda c, v: (v, c * v), 1.0, x, reverse=True)[1], 23),
    "cond": (dc.jit(lambda x: dc.cond(x[0] > 0, np.sin, lambda v: v * v.sum(), x)), N),
    "while": (dc.jit(lambda x: dc.while_loop(lambda v: v.sum() < 99, lambda v: v + v * v, x)), N),
    "checkpoint": (dc.checkpoint(lambda x: x * np.roll(x, 1)), 2 * N),
    "vmap": (lambda x: dc.vmap(lambda row: row / row.sum())(x.reshape(4, 3)), 36),
    "declared_beyond_the_body": (straight_through, N),
    "scalar_rule": (declared, N),
    "opaque_rule": (lambda x: np.concatenate([opaque_square(x[:3]), x[3:]]), 9 + 9),
}


def dense(f, x):
    return dc.jacobian(f, mode="reverse")(x).reshape(-1, x.size)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", CASES)
def test_entries_and_pattern(name):
    f, entries = CASES[name]
    found = dc.sparse_jacobian(f)(X)
    assert isinstance(found, sparse.csr_array) and found.dtype == X.dtype
    np.testing.assert_allclose(found.toarray(), dense(f, X), rtol=1e-12, atol=1e-14)
    assert found.nnz == entries


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.linalg.solve(BAND[:3, :3] + np.diag(x[:3]), x[3:6]),
        lambda x: np.linalg.eigh(np.diag(x[:3]) + 1)[0],
        lambda x: np.fft.irfft(np.fft.rfft(x[:4]) ** 2),
        lambda x: abs(np.fft.fftn(x[:6].reshape(3, 1, 2) ** 2)),
    ],
)
def test_library_calls_depend_on_all_their_operands(f):
    found = dc.sparse_jacobian(f)(X)
    np.testing.assert_allclose(found.toarray(), dense(f, X), atol=1e-13)
    assert found.indices.max() < 6


def random_loop(seed, n):
    """A loop of assignments that read and write through elements, views, rows and branches."""
    rng = np.random.default_rng(seed)
    steps = [(rng.integers(9), *rng.integers(2, n - 2, 3).tolist()) for _ in range(150)]

    def f(x):
        out, total = np.zeros(n), 0.0
        tail, grid = out[2:], out.reshape(-1, 2)
        for kind, i, j, k in steps:
            if kind == 0:
                out[i] = x[j] * math.sin(x[k])
            elif kind == 1:
                out[i] += 0.3 * out[j] - x[k] ** 2
            elif kind == 2:
                tail[i] = x[j] if x[k] > 1 else 2 / x[i]
            elif kind == 3:
                grid[i // 2] = np.array([x[j], 1.0]) * np.tanh(grid[k // 2])
            elif kind == 4:
                out[i] -= np.dot(x[j - 1 : j + 2], [1.0, 0.0, -2.0])
            elif kind == 5:
                total += x[i] * x[j]
            elif kind == 6:
                out[i] = max(out[j], x[k]) + x[[i, j]].max()
            elif kind == 7:
                out[i] = np.where(x[i] > x[j], x[k], 0.5) + np.float32(x[j]).astype(float) * 0
            else:
                out[0] += np.cos(total)
        return out

    return f


@pytest.mark.parametrize("seed", range(12))
def test_random_loops_against_finite_differences(seed):
    n = 30
    f, x = random_loop(seed, n), np.random.default_rng(seed).uniform(0.5, 1.5, n)
    expected = np.transpose([(f(x + h) - f(x - h)) / 2e-6 for h in 1e-6 * np.eye(n)])
    found = dc.sparse_jacobian(dc.adapt(f))(x)
    np.testing.assert_allclose(found.toarray(), expected, rtol=1e-5, atol=1e-7)


def switching(x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        out[i] = x[i] * x[i - 1] if x[i] >= 0 else x[i - 2] ** 3
    return out


def test_branches_that_flip_and_inputs_that_are_zero():
    jacobian = dc.sparse_jacobian(dc.adapt(switching))
    at_zero = jacobian(np.zeros(N))
    assert (at_zero.nnz, at_zero.count_nonzero()) == (2 * N, 0)
    for x in (X, -X, X - 1, X):
        np.testing.assert_allclose(jacobian(x).toarray(), dense(dc.adapt(switching), x))


@pytest.mark.parametrize("wrap", [lambda f: f, dc.jit], ids=["eager", "jit"])
def test_constants_that_change(wrap):
    matrix, shift = np.eye(N), [1]
    jacobian = dc.sparse_jacobian(wrap(lambda t, x: t * matrix @ np.roll(x, shift[0])), 1)
    assert jacobian(0.0, X).count_nonzero() == 0
    matrix[0, 5], shift[0] = 3, 2
    np.testing.assert_array_equal(jacobian(2.0, X).toarray(), 2 * np.roll(matrix, -2, axis=1))


def test_the_same_steps_with_other_numbers_and_indices():
    def f(t, x, order):
        out = np.zeros(len(x))
        for i in range(len(x)):
            out[i] = (t if i % 2 else 2.0) * x[order[i]] ** t + np.where(t > 1, x[i], 0.0)
        return out * x[order]

    jacobian, x = dc.sparse_jacobian(dc.adapt(f), 1), np.linspace(1, 2, 40)
    for t, shift in ((0.0, 1), (3.0, 1), (0.5, 1), (0.5, 2)):
        order = np.roll(np.arange(40), shift)
        expected = dc.jacobian(dc.adapt(f), 1)(t, x, order)
        np.testing.assert_allclose(jacobian(t, x, order).toarray(), expected)


def test_an_infinite_slope_stays_in_its_entry():
    def f(x):
        return np.array([5 * x[i] + np.sqrt(x[i - 1]) for i in range(len(x))])

    x = np.ones(60)
    x[1] = 0
    with np.errstate(divide="ignore"):
        expected = 5 * np.eye(60) + np.roll(np.diag(0.5 / np.sqrt(x)), 1, axis=0)
    np.testing.assert_array_equal(dc.sparse_jacobian(dc.adapt(f))(x).toarray(), expected)


def heat(x):
    out, total = np.zeros(len(x) + 1), 0.0
    for i in range(1, len(x) - 1):
        out[i] = x[i - 1] - 2 * x[i] ** 2 + x[i + 1]
        total += x[i] * x[i]
    return out if len(x) % 2 else np.append(out, total)


@pytest.mark.parametrize("wrap", [lambda f: f, dc.jit], ids=["eager", "jit"])
def test_the_work_is_set_by_the_colours_and_not_the_size(monkeypatch, wrap):
    calls, lanes, operations, work = [], [], [], []
    one_pass, finish = compression.Products._in_one_pass, recording.Recorder.finish

    def counted_pass(self, vectors):
        lanes.append(len(vectors))
        return one_pass(self, vectors)

    def counted_finish(*args):
        found, operands = finish(*args)
        operations.append(len(found.graph.nodes))
        return found, operands

    monkeypatch.setattr(compression.Products, "_in_one_pass", counted_pass)
    monkeypatch.setattr(recording.Recorder, "finish", counted_finish)
    for n in (101, 1501):
        jacobian = dc.sparse_jacobian(wrap(dc.adapt(lambda x: calls.append(1) or heat(x))))
        np.testing.assert_array_equal(jacobian(np.ones(n)).diagonal()[1:-1], -4)
        work.append((len(calls), lanes.copy(), operations.pop(), jacobian.colours))
        del calls[:], lanes[:]
    assert work[0] == work[1] == (1, [3], work[0][2], 3)


@pytest.mark.parametrize(
    ("f", "mode", "colours"),
    [
        (lambda x: x * x[0], "forward", 2),
        (lambda x: np.append(x**2, x.sum()), "reverse", 2),
        (dc.adapt(heat), "reverse", 4),
        (lambda x: x * x.sum(), "forward", 70),
    ],
)
def test_the_mode_is_the_one_with_fewer_colours(f, mode, colours):
    jacobian, x = dc.sparse_jacobian(f), np.linspace(1, 2, 70)
    np.testing.assert_allclose(jacobian(x).toarray(), dense(f, x))
    assert (jacobian.mode, jacobian.colours) == (mode, colours)


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_matrix, np.ndarray.tolist])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_given_sparsity_is_used(form, dtype):
    f, x = lambda x: BAND.astype(dtype) @ x**2, X.astype(dtype)
    found = dc.sparse_jacobian(f, sparsity=form(BAND + np.eye(N, k=4)))(x)
    assert (found.nnz, found.dtype) == (3 * N - 2 + N - 4, dtype)
    np.testing.assert_allclose(found.toarray(), BAND * 2 * x, rtol=1e-6)


@pytest.mark.parametrize("f", [lambda x: BAND @ x**2, lambda x: np.append(x**2, x.sum())])
def test_each_entry_that_a_given_sparsity_misses_is_loud(f):
    full = dense(f, X) != 0
    for place in np.argwhere(full):
        holed = full.copy()
        holed[tuple(place)] = False
        with pytest.raises(dc.ArgumentError, match="misses an entry"):
            dc.sparse_jacobian(f, sparsity=holed)(X)


def test_it_can_be_pickled_after_a_call():
    jacobian = dc.sparse_jacobian(np.cumsum)
    expected = jacobian(X).toarray()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(jacobian))(X).toarray(), expected)


def test_trees_and_several_arguments():
    f = lambda p, k, y: {"a": p["u"] * y, "b": k * p["v"].T, "count": np.sum(y > 0)}
    p, y = {"u": X[:2], "v": X[:4].reshape(2, 2)}, X[2:4]
    in_p, in_y = dc.sparse_jacobian(f, (0, 2))(p, 3, y)
    expected = np.zeros((7, 6))
    expected[range(6), [0, 1, 2, 4, 3, 5]] = [*y, 3, 3, 3, 3]
    np.testing.assert_array_equal(in_p.toarray(), expected)
    np.testing.assert_array_equal(in_y.toarray(), np.eye(7, 2) * p["u"])


def test_one_call_is_one_commit_and_a_failure_is_none():
    steps = dc.State(0.0)

    def f(x):
        steps.value = steps.value + 1
        return x * x.sum() * dc.random.uniform(x.shape)

    x = np.ones(40)
    with pytest.raises(dc.ArgumentError):
        dc.sparse_jacobian(f, sparsity=np.eye(40))(x)
    with dc.no_commit():
        expected = dense(f, x)
    np.testing.assert_allclose(dc.sparse_jacobian(f)(x).toarray(), expected)
    assert steps.value == 1


@pytest.mark.parametrize("device", [name for name in dc.backends() if name != "numpy"])
def test_on_a_device(device):
    for f, n in ((CASES["stencil"][0], N), (lambda x: dnp.array([v * v for v in x]), 60)):
        x = np.linspace(1, 2, n, dtype=np.float32)
        found = dc.sparse_jacobian(f)(dc.to_device(x, device))
        np.testing.assert_allclose(found.toarray(), dense(f, x), rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: dc.sparse_jacobian(np.sin)(np.arange(3)), dc.DTypeError, "integer"),
        (lambda: dc.sparse_jacobian(lambda x: x * 1j)(X), dc.DTypeError, "real arrays only"),
        (lambda: dc.sparse_jacobian(np.sin, 1)(X), dc.ArgumentError, "argnums"),
        (lambda: dc.sparse_jacobian(np.sin, sparsity=X), dc.ShapeError, "give a matrix"),
        (lambda: dc.sparse_jacobian(np.sin, sparsity=np.eye(3))(X), dc.ShapeError, r"\(12, 12\)"),
        (lambda: dc.jit(dc.sparse_jacobian(np.sin))(X), dc.TracingError, "another transform"),
        (lambda: dc.sparse_jacobian(np.emath.sqrt)(X), dc.NoRuleError, "no derivative rule"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_scipy_is_optional():
    code = (
        "import sys; sys.modules['scipy'] = None; import dualcast as dc\n"
        "assert dc.grad(dc.adapt(lambda x: float(x) * x))(2.0) == 4; dc.sparse_jacobian(abs)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install scipy" in result.stderr
