"""Faults reported against other libraries, each with its right answer on every path."""

import threading

import numpy as np
import pytest

import dualcast as dc
from gradients import assert_close, both_modes, eager_and_jit, every_way

A = np.array
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def reused_buffer(x):
    c, total = np.empty(2), 0.0
    for k in (1.0, 10.0):
        c[:] = k
        total = total + (c * x).sum()
    return total


def tied_weights(v):
    encoder = decoder = v[:2]
    return (encoder**2).sum() + 5 * decoder.sum()


def closure(w):
    return lambda v: w[0] * v * v + w[1]


def fused(f, *args):
    return dc.broadcast(f, *args, strategy="fused")


def sequential(f, *args):
    return dc.broadcast(f, *args, strategy="sequential")


Y = A([1.0, np.nan, 3.0])
B = np.arange(12.0).reshape(2, 2, 3)
M = A([[1.0, 2.0], [3.0, 5.0]])
CASES = {
    "untaken where": (
        lambda x: np.where(x > 1, np.sqrt(x), 3 * x).sum(),
        [-1, 0, 9],
        [3, 3, 1 / 6],
    ),
    "untaken if": (
        lambda x: fused(lambda v: np.sqrt(v) if v > 1 else 3 * v, x).sum(),
        [-1, 0, 9],
        [3, 3, 1 / 6],
    ),
    "masked data": (lambda x: np.nansum((x * Y) ** 2), 2, 40),
    "dual lanes": (lambda x: 5 * x[0] + np.sqrt(x[1]), [2, 0], [5, np.inf]),
    "computed zero": (lambda x: np.sqrt(x) ** 2, 0, np.nan),
    "computed zero, fused": (lambda x: fused(lambda v: np.sqrt(v) ** 2, x).sum(), [0], [np.nan]),
    "power at 0": (lambda x: (A([4.0, 3.0, 2.0]) * x ** np.arange(3)).sum(), 0, 3),
    "norm at 0": (lambda x: np.linalg.norm(x - A([1.0, 2.0])) ** 2, [1, 2], [0, 0]),
    "kink": (lambda x: abs(x).sum(), [-2, 0, 5], [-1, 0, 1]),
    "kink, fused": (lambda x: fused(abs, x).sum(), [-2, 0, 5], [-1, 0, 1]),
    "kink, sequential": (lambda x: sequential(abs, x).sum(), [-2, 0, 5], [-1, 0, 1]),
    "ties": (lambda x: np.max(np.stack([2 * x, 2 * x, x])), 1.5, 2),
    "comparison": (lambda x: (x**2).sum() / (x > 2).sum(), [1, 2, 4], [2, 4, 8]),
    "closure, map": (lambda w: sum(map(closure(w), [1.0, 2.0, 3.0])), [0.5, 4], [14, 3]),
    "closure, fused": (lambda w: fused(closure(w), [1.0, 2.0, 3.0]).sum(), [0.5, 4], [14, 3]),
    "closure, sequential": (
        lambda w: sequential(closure(w), [1.0, 2.0, 3.0]).sum(),
        [0.5, 4],
        [14, 3],
    ),
    "repeated index": (lambda x: x[[2, 0, 2, -1]] @ A([1.0, 2.0, 3.0, 4.0]), [5, 6, 7], [2, 0, 8]),
    "unbroadcast": (lambda x: (x * B).sum(), [[1], [1]], [[24], [42]]),
    "plain NumPy call": (lambda x: np.dot(M, x).sum(), [1, 1], [4, 7]),
    "mutation after use": (reused_buffer, [1, 2], [11, 11]),
    "tied weights": (tied_weights, [1, 2, 9], [7, 9, 0]),
    "empty": (lambda b: (np.zeros((0, 3)) + b).sum(), [1, 1, 1], [0, 0, 0]),
}


@every_way
@pytest.mark.parametrize(("f", "x", "expected"), CASES.values(), ids=CASES)
def test_gradient(grad, f, x, expected):
    assert_close(grad(f)(A(x, float)), A(expected, float))


@eager_and_jit
@both_modes
def test_higher_derivatives_of_a_power_at_zero(run, mode):
    f = CASES["power at 0"][0]
    second = dc.grad(dc.grad(f, mode=mode))
    assert run(second)(0.0) == 4
    assert run(dc.grad(second, mode=mode))(0.0) == 0


@eager_and_jit
@both_modes
def test_the_value_under_differentiation_is_the_plain_value(run, mode):
    f, x, _ = CASES["comparison"]
    assert run(dc.value_and_grad(f, mode=mode))(A(x, float))[0] == 21


def test_constants_reach_kernels_exactly():
    c, x = np.float32(1 / 7), np.ones(3, np.float32)
    assert fused(lambda v: v * c, x).tobytes() == (x * c).tobytes()
    assert dc.jit(lambda v: v * c)(x).tobytes() == (x * c).tobytes()


@every_way
@pytest.mark.parametrize("apply", [lambda f, x: f(x), fused, sequential])
def test_python_scalars_do_not_widen_float32(grad, apply):
    gradient = grad(lambda x: apply(lambda v: v * v / 4, x).sum())(A([1, 2], np.float32))
    assert gradient.dtype == np.float32
    assert gradient.tolist() == [0.5, 1]


@eager_and_jit
@pytest.mark.parametrize("outer", ["forward", "reverse"])
@pytest.mark.parametrize("inner", ["forward", "reverse"])
@pytest.mark.parametrize("apply", [lambda f, x: f(x), fused, sequential])
def test_nested_derivatives_do_not_confuse_their_perturbations(run, outer, inner, apply):
    def f(x):
        return x * x * dc.grad(lambda y: apply(lambda v: x + v * v, y), mode=inner)(2.0)

    assert run(dc.grad(f, mode=outer))(3.0) == 24
    assert run(dc.grad(lambda x: apply(f, x), mode=outer))(3.0) == 24


@eager_and_jit
@both_modes
def test_a_rule_of_the_wrong_shape_is_named(run, mode):
    @dc.custom_vjp
    def widened(x):
        return x

    widened.defvjp(lambda x: (x, None), lambda _, g: (np.ones((3, 1)),))
    with pytest.raises(dc.ShapeError, match=r"widened.*\(3, 1\).*\(3,\)"):
        run(dc.grad(lambda x: widened(x).sum(), mode=mode))(np.ones(3))


@eager_and_jit
@pytest.mark.parametrize("apply", [lambda f, x: f(x), fused])
def test_a_changed_setting_is_never_stale(run, apply):
    settings = {"k": 2.0}
    derivative = run(dc.grad(lambda x: apply(lambda v: settings["k"] * v * v, x)))
    assert derivative(3.0) == 12
    settings["k"] = 5.0
    assert derivative(3.0) == 30


@pytest.mark.parametrize("size", [1, 1 << 18])
@pytest.mark.parametrize("f", [dc.jit(lambda x: x * x), dc.elementwise(lambda x: x * x)])
def test_a_later_call_leaves_earlier_results_alone(f, size):
    a, b = f(np.full(size, 2.0)), f(np.full(size, 3.0))
    c = f(a)
    assert (set(a), set(b), set(c)) == ({4}, {9}, {16})


def test_compiled_draws_are_fresh_on_each_call_and_thread():
    dropout = dc.jit(lambda x: x * dc.random.bernoulli(x.shape, 0.5))
    masks = [dropout(np.ones(64)), dropout(np.ones(64))]
    worker = threading.Thread(target=lambda: masks.extend(dropout(np.ones(64)) for _ in range(2)))
    worker.start()
    worker.join()
    assert len({mask.tobytes() for mask in masks}) == 4


@eager_and_jit
@both_modes
def test_a_long_chain_needs_no_recursion(run, mode):
    def f(x):
        for _ in range(5000):
            x = x * 1.0001
        return x

    assert_close(run(dc.grad(f, mode=mode))(A(1.0)), 1.0001**5000)


@eager_and_jit
def test_elements_pair_by_position_and_not_by_memory(run):
    assert run(lambda a: a - a.T)(A([[1.0, 2.0], [3.0, 4.0]])).tolist() == [[0, -1], [1, 0]]


@eager_and_jit
@both_modes
def test_empty_arrays(run, mode):
    f = lambda x, b: ((x + b).sum(), np.prod(x))
    both = dc.value_and_grad(f, (0, 1), has_aux=True, mode=mode)
    (total, product), (dx, db) = run(both)(np.zeros((0, 3)), np.ones(3))
    assert (total, product, dx.shape, db.tolist()) == (0, 1, (0, 3), [0, 0, 0])
