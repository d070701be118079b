"""Complex values through every transform, against NumPy and finite differences."""

import cmath

import numpy as np
import pytest

import dualcast as dc
import dualcast.numpy as dnp
from core.engine.complexes.support import loss, numeric_gradient, sample
from dualcast.testing import check_grads
from gradients import WAYS, assert_close, both_modes, eager_and_jit, every_way, finite_differences

A = np.array
Z, W = sample(3), sample(3, seed=1)


def recurrence(z, **options):
    carry, ys = dc.scan(lambda h, x: (np.tanh(h * x + 0.5j), h * x), 0.25, z, **options)
    return ys * carry


def spiral(z):
    return dc.while_loop(lambda c: abs(c[0]) < 9, lambda c: (c[0] * c[1], c[1]), (1.0, z[0] + 2))[0]


def assigned(z):
    y = z.copy()
    y.real = z.imag**2
    y[1:].imag *= abs(z[:2])
    y[0] += 2j * y[2]
    return y


def accumulated(z):
    total = dc.State(0.0)

    def step(_, x):
        total.value = total.value * x + 1
        return None, None

    dc.scan(step, None, z)
    return total.value


@dc.custom_jvp
def by_jvp(z, k):
    return k * np.conj(z) / z


@by_jvp.defjvp
def _(primals, tangents):
    (z, k), (dz, dk) = primals, tangents
    return by_jvp(z, k), (dk * np.conj(z) + k * np.conj(dz) - by_jvp(z, k) * dz) / z


@dc.custom_vjp
def by_vjp(z):
    return np.asarray(z) ** 3  # opaque


by_vjp.defvjp(lambda z: (by_vjp(z), z), lambda z, g: (g * np.conj(3 * z * z),))

PROGRAMS = {
    "arithmetic": lambda z: (z * W - 2) / (z.conj() + 3j) + z**3 - 1.5**z,
    "products": lambda z: np.outer(z, W) @ z * np.prod(z) + np.cumsum(z)[::-1],
    "parts": lambda z: abs(z) * np.exp(1j * np.angle(z) * z.imag) + np.sign(z) * z.real,
    "gather": lambda z: np.concatenate([z[[2, 0, 2]], z.real, [1j]]),
    "order": lambda z: np.sort(z) * np.max(z) + np.minimum(z, W),
    "assignment": assigned,
    "scan": recurrence,
    "checkpointed scan": lambda z: recurrence(z, reverse=True, checkpoint=True),
    "while": spiral,
    "cond": lambda z: dc.vmap(lambda v: dc.cond(v.real > 0, np.sqrt, abs, v))(z),
    "cell": accumulated,
    "custom_jvp": lambda z: by_jvp(z, z[0].real),
    "custom_vjp": by_vjp,
}


@pytest.mark.parametrize("way", [way for way in WAYS if way not in ("forward-jit", "jit-reverse")])
@pytest.mark.parametrize("name", PROGRAMS)
def test_one_gradient_on_every_path(name, way):
    f = lambda z: loss(PROGRAMS[name](z))
    found = WAYS[way](f)(Z)
    assert found.dtype == Z.dtype
    assert_close(found, numeric_gradient(f, Z), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_second_derivatives(name):
    assert_close(dc.jit(PROGRAMS[name])(Z), PROGRAMS[name](Z))
    check_grads(PROGRAMS[name], (Z,))


def test_check_grads_finds_a_missing_conjugate():
    f = dc.custom_vjp(lambda z: z * z)
    f.defvjp(lambda z: (z * z, z), lambda z, g: (2 * g * z,))
    with pytest.raises(AssertionError, match="differs"):
        check_grads(f, (Z,), order=1)


def test_the_convention_is_pytorchs():
    torch = pytest.importorskip("torch")
    f = lambda xp, z, x: xp.exp(z * x) / xp.sqrt(z.conj() + 1j * x)
    args = (Z, W.real.copy())
    tensors = tuple(map(torch.tensor, args))
    expected = torch.autograd.functional.vjp(lambda *a: f(torch, *a), tensors, torch.tensor(W))[1]
    for found, wanted in zip(dc.vjp(lambda *a: f(np, *a), *args)[1](W), expected):
        assert found.dtype == wanted.numpy().dtype
        assert_close(found, wanted.numpy())


@eager_and_jit
@both_modes
def test_a_jacobian_has_one_complex_side(run, mode):
    x = Z.real.copy()
    wave = lambda x: np.exp(1j * x * x[0])
    assert_close(run(dc.jacobian(wave, mode=mode))(x), finite_differences(wave, x), rtol=1e-6)
    power = lambda z: abs(np.cumsum(z)) ** 2
    rows = [numeric_gradient(lambda z: power(z)[i], Z) for i in range(3)]  # noqa: B023
    assert_close(run(dc.jacobian(power, mode=mode))(Z), A(rows), rtol=1e-6)
    holomorphic = dc.jacobian(lambda z: np.sin(z).real, mode=mode)(Z).conj()
    assert_close(holomorphic, np.diag(np.cos(Z)))


def test_hessians():
    f = lambda z: np.sum(abs(z) ** 4)
    step = 1e-6
    expected = (dc.grad(f)(Z + step * W) - dc.grad(f)(Z - step * W)) / (2 * step)
    assert_close(dc.hvp(f, Z, W), expected, rtol=1e-6)
    assert_close(dc.hessian(lambda x: np.exp(2j * x))(0.3), -4 * np.exp(0.6j))


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: dc.grad(lambda z: z * z)(1j), "real loss"),
        (lambda: dc.grad(lambda x: x * 1j, mode="forward")(1.0), "real loss"),
        (lambda: dc.jacobian(np.sin)(Z), "two real arguments"),
        (lambda: dc.hessian(lambda z: np.sum(abs(z)))(Z), "dc.hvp"),
        (lambda: dc.jvp(np.sin, (1.0,), (1j,)), "tangent is complex"),
        (lambda: dc.vjp(abs, 1j)[1](1j), "cotangent is complex"),
        (lambda: dc.Dual(1.0, 1j), "is complex"),
        (lambda: dc.jit(np.floor)(Z), "floor"),
        (lambda: dc.jit(lambda z: setattr(z[0], "imag", 1))(Z), "scalar"),
    ],
)
def test_what_has_no_meaning_is_refused(call, text):
    with pytest.raises(dc.DTypeError, match=text):
        call()


@pytest.mark.parametrize("write", ["z.real = 0", "z.imag[0] = 1", "z.real.copy().imag = 1"])
def test_an_input_and_a_real_arrays_imaginary_part_are_read_only(write):
    with pytest.raises(dc.TracingError, match="writes to"):
        dc.jit(lambda z: exec(write, {"z": z}))(Z)


def test_dropping_an_imaginary_part_warns_as_in_numpy():
    def f(z):
        y = dnp.zeros(3)
        y[:] = z
        return y.sum()

    with pytest.warns(np.exceptions.ComplexWarning) as warned:
        assert_close(dc.grad(f)(Z), np.ones(3, complex))
    assert warned[0].filename == __file__


def test_dual_numbers():
    d = np.log(dc.Dual(Z, 1j)) * 2
    assert isinstance(d, dc.Dual)
    assert_close(A([d.value, d.tangent, d.imag.tangent]), A([np.log(Z), 1j / Z, (1 / Z).real]) * 2)
    assert_close(np.exp(1j * dc.Dual(0.5, 1.0)).tangent, 1j * np.exp(0.5j))
    assert dc.Dual(2.0, 1.0).astype(complex).tangent == 1
    twice = dc.Dual(dc.Dual(2j, 1), 1) ** 3
    assert twice.tangent.tangent == 12j


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@every_way
def test_selection_zeros_hold_and_computed_ones_do_not(grad):
    z = A([0j, 4 + 0j, complex(np.nan, 1)])
    safe = lambda z: np.where(z.real > 0, np.sqrt(z) + np.log(z) / z * 1j, 0).real.sum()
    assert_close(grad(safe)(z), A([0, 0.25 + (np.log(4) - 1) / 16 * 1j, 0]))
    assert np.isnan(grad(lambda z: (np.sqrt(z) ** 2).real.sum())(z[:1])).all()


@every_way
def test_ties_share(grad):
    f = lambda z: (np.max(np.stack([z[0], z[1], z[0] - 1j])) + np.maximum(z[0], z[1])).imag
    assert_close(grad(f)(A([1 + 1j, 1 + 1j])), A([1j, 1j]))


def test_python_numbers_stay_weak_and_jit_sees_them_change():
    scale = [1j]
    f = dc.jit(lambda x, c: (x * c * scale[0], c * c, c.imag))
    x = np.ones(2, np.float32)
    for scale[0], c in [(1j, 2j), (1j, 3j), (2 + 1j, 3j)]:
        y, square, part = f(x, c)
        assert (y.dtype, type(square), type(part)) == (np.complex64, complex, float)
        assert (y[0], square, part) == (c * scale[0], c * c, c.imag)


@eager_and_jit
def test_results_and_gradients_share_no_memory_with_inputs(run):
    z = np.broadcast_to(sample(1), (5000,)).copy()[::-1].astype(">c16")
    same, pullback = dc.vjp(run(lambda z: z * z), z)
    expected = np.conj(2 * z)
    z[:] = same[:] = 0
    assert_close(pullback(np.ones(5000))[0], expected)
    for y in (dc.jit(lambda z: z)(Z), dc.jit(lambda z: z.real)(Z), dc.vmap(np.imag)(Z)):
        assert not np.shares_memory(y, Z)


@eager_and_jit
@both_modes
def test_aux_and_cells_leave_as_plain_complex_arrays(run, mode):
    seen = dc.State(np.zeros(3, complex))

    def f(z):
        seen.imag = z.real
        seen.value += z * z
        return loss(z), 1j * z

    _, aux = run(dc.grad(f, has_aux=True, mode=mode, chunk=2))(Z)
    assert type(aux) is type(seen.value) is np.ndarray
    assert_close(A([aux, seen.value]), A([1j * Z, Z * Z + 1j * Z.real]))


def impedance(x):
    """Written for plain numbers."""
    z = np.zeros(4, complex)
    z[0] = complex(x[0], x[1]) * complex(imag=x[2]) + complex(imag=1, real=x[0])
    z[1] = cmath.exp(1j * x[2]) + np.complex128(x[1]) + cmath.rect(*cmath.polar(z[0]))
    z[2] = z[1].item() * complex(z[0]) + W[np.argmax(x)]
    rest = W.copy()
    rest[0] = z[2]
    return abs(1j * z.sum() + W.dot(rest))


@pytest.mark.parametrize("way", ["reverse", "forward", "jit-reverse"])
def test_adapted_code_may_use_complex_and_cmath(way):
    x = Z.real.copy()
    assert_close(WAYS[way](dc.adapt(impedance))(x), numeric_gradient(impedance, x), rtol=1e-6)


def test_a_python_complex_is_refused_with_the_way_round():
    with pytest.raises(dc.TracingError, match=r"t \+ 1j \* u, not complex"):
        dc.grad(lambda x: abs(complex(x, 1)))(1.0)
