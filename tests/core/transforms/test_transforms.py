import collections
import dataclasses
import itertools

import numpy as np
import pytest

import dualcast as dc
from dualcast.testing import check_grads
from gradients import assert_close, both_modes, eager_and_jit, every_way, finite_differences

X = np.array([0.3, -1.2, 0.8])
W = np.array([[0.5, -0.3, 0.2], [0.1, 0.9, -0.7]])
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Settings:
    gain: float
    offsets: list


def vector(x):
    return np.tanh(W @ x) * np.sum(x**2)


def scalar(x):
    return np.sum(np.sin(vector(x)))


@eager_and_jit
@both_modes
def test_a_gradient_has_its_arguments_structure_and_dtypes(run, mode):
    tree = {"z": Pair(X.astype(np.float32), None), "a": Settings(2.0, [np.ones((2, 1)), X])}

    def f(t):
        return np.sum(t["z"].first ** 2) + t["a"].gain * np.sum(t["a"].offsets[0])

    found = run(dc.grad(f, mode=mode, chunk=4))(tree)
    assert list(found) == ["z", "a"]
    assert (type(found["z"]), found["z"].second, type(found["a"])) == (Pair, None, Settings)
    assert found["z"].first.dtype == np.float32
    assert_close(found["z"].first, 2 * X, rtol=1e-6)
    assert found["a"].gain == 2
    assert [g.tolist() for g in found["a"].offsets] == [[[2], [2]], [0, 0, 0]]


@eager_and_jit
@both_modes
def test_argnums_keywords_and_aux(run, mode):
    def f(a, n, b, *, scale):
        return scale * np.sum(a**n * b), {"twice": 2 * a, "label": "loss", "n": n}

    both = dc.value_and_grad(f, (2, 0), has_aux=True, mode=mode, chunk=2)
    (value, aux), (db, da) = run(both)(X, 2, 3.0, scale=0.5)
    assert_close(value, 1.5 * np.sum(X**2))
    assert_close(da, 3 * X)
    assert_close(db, 0.5 * np.sum(X**2))
    assert (type(aux["twice"]), aux["label"], aux["n"]) == (np.ndarray, "loss", 2)
    assert_close(aux["twice"], 2 * X)


@eager_and_jit
@pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])
@pytest.mark.parametrize("chunk", [None, 1, 2])
def test_jacobian_and_hessian(run, mode, chunk):
    wide = lambda x: np.outer(vector(x), x)
    assert_close(
        run(dc.jacobian(wide, mode=mode, chunk=chunk))(X), finite_differences(wide, X), 1e-6
    )
    expected = finite_differences(lambda x: finite_differences(scalar, x, 1e-4), X, 1e-4)
    assert_close(run(dc.hessian(scalar, mode=mode, chunk=chunk))(X), expected, 1e-5)


@both_modes
def test_a_jacobian_is_the_results_tree_of_the_arguments_tree(mode):
    found = dc.jacobian(lambda a, b: {"p": a * b, "s": a.sum()}, (0, 1), mode=mode)(X, 2.0)
    assert_close(found["p"][0], 2 * np.eye(3))
    assert_close(found["p"][1], X)
    assert_close(found["s"][0], np.ones(3))
    assert found["s"][1] == 0


@eager_and_jit
def test_jvp_vjp_and_hvp(run):
    v, u, jacobian = np.array([1.0, 0.0, -2.0]), np.array([0.5, 3.0]), finite_differences(vector, X)
    value, tangent = run(lambda x: dc.jvp(vector, (x,), (v,)))(X)
    assert_close(value, vector(X))
    assert_close(tangent, jacobian @ v, 1e-6)
    assert_close(run(lambda x: dc.vjp(vector, x)[1](u))(X)[0], u @ jacobian, 1e-6)
    assert_close(run(lambda x: dc.hvp(scalar, x, v))(X), dc.hessian(scalar)(X) @ v)


@pytest.mark.parametrize("size", [3, 30_000])
def test_a_pullback_is_unmoved_by_later_writes_and_may_be_called_again(size):
    x, c, ones = np.full(size, 2.0), np.full(size, 3.0), np.ones(size)
    y, pullback = dc.vjp(lambda x: np.exp(x * x[::-1] * c / 12), x)
    x[:] = c[:] = y[:] = 0
    first = pullback(ones)[0]
    assert_close(first, np.full(size, np.e))
    first[:] = 0
    assert_close(pullback(ones)[0], np.full(size, np.e))
    assert_close(dc.jit(pullback)(ones)[0], np.full(size, np.e))


@eager_and_jit
def test_results_never_share_memory(run):
    x, y = X.copy(), X.copy()
    results = [*run(dc.grad(lambda a, b: np.sum(a + b), (0, 1)))(x, y)]
    results += run(lambda a: dc.jvp(lambda b: b, (a,), (y,)))(x)
    results += dc.jit(lambda a: (a, a, a[:]))(x)
    results += dc.vmap(lambda a: (a, a))(x)
    assert all(result.flags.writeable for result in results)
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations([x, y, *results], 2))


def test_python_control_flow_just_works_outside_jit():
    def f(x):
        while x < 10:
            x = x * x if x > 1.5 else x + 1
        return x

    for mode in ("forward", "reverse"):
        assert_close(dc.grad(f, mode=mode)(1.1), 4 * 2.1**3)
        assert_close(dc.grad(dc.checkpoint(f), mode=mode)(1.1), 4 * 2.1**3)
    assert dc.grad(lambda x: 0 if x < 0 else x)(-1.0) == 0


STEPS = {
    "jit": dc.jit,
    "checkpoint": dc.checkpoint,
    "vmap": lambda f: lambda x: dc.vmap(f)(np.stack([x, 2 * x]))[0],
    "scan": lambda f: lambda x: dc.scan(lambda c, row: (c + f(row), None), 0.0, x[None])[0],
    "cond": lambda f: lambda x: dc.cond(x[0] > 0, f, np.sum, x),
}


@pytest.mark.parametrize("names", list(itertools.product(STEPS, repeat=2)), ids="-".join)
def test_transforms_nest_in_any_order(names):
    outer, inner = (STEPS[name] for name in names)
    check_grads(outer(inner(scalar)), (X,))
    slope = outer(lambda x: dc.grad(inner(scalar))(x)[1])
    assert_close(dc.grad(slope, mode="forward")(X), dc.hessian(scalar)(X)[1])


def test_stop_gradient():
    f = lambda x: np.sum(x * dc.stop_gradient({"a": x})["a"])
    for way in (dc.grad(f), dc.jit(dc.grad(f)), dc.grad(dc.jit(f), mode="forward")):
        assert_close(way(X), X)
    assert not dc.hessian(f)(X).any()
    assert dc.grad(lambda x: x * float(dc.stop_gradient(x)))(3.0) == 3


def test_duals():
    d = np.sin(dc.Dual(1.0, 1.0))
    assert isinstance(d, dc.Dual)
    assert (d.value, d.tangent) == (np.sin(1.0), np.cos(1.0))
    assert_close(
        vector(dc.Dual(X, [1, 0, 0]))[1:].tangent, finite_differences(vector, X)[1:, 0], 1e-6
    )
    assert np.floor(d).tangent == 0
    assert (dc.Dual(2.0, 1.0) * dc.Dual(3.0, 10.0)).tangent == 23
    assert dc.jit(lambda x: x * x)(dc.Dual(3.0, 1.0)).tangent == 6


def test_duals_nest_with_each_other_and_with_transforms():
    assert (dc.Dual(dc.Dual(2.0, 1.0), 1.0) ** 3).tangent.tangent == 12
    assert dc.grad(lambda x: (dc.Dual(x, 1.0) ** 3).tangent)(2.0) == 12
    assert dc.grad(lambda x: x**3)(dc.Dual(2.0, 1.0)).tangent == 12


@eager_and_jit
def test_vmap_axes(run):
    a, b = np.arange(6.0).reshape(2, 3), np.arange(3.0)

    def f(pair, shared, *, shift):
        return {"out": pair["a"] * pair["b"] + shared + shift, "same": shared * 2}

    mapped = dc.vmap(f, ({"a": -1, "b": 0}, None), {"out": 1, "same": None})
    found = run(mapped)({"a": a, "b": b}, 1.0, shift=b)
    assert_close(found["out"], a * b + 1 + b)
    assert found["same"] == 2
    assert_close(run(dc.vmap(lambda x: 1.0))(b), np.ones(3))
    assert run(dc.vmap(scalar))(np.zeros((0, 3))).shape == (0,)


def test_transforms_work_as_methods():
    class Quadratic:
        k = 3.0

        @dc.jit
        def value(self, x):
            return self.k * x * x

    assert dc.grad(Quadratic().value)(2.0) == 12


def test_tree_map():
    assert dc.tree_map(
        lambda a, b: a + b, {"x": (1, 2), "y": None}, {"y": None, "x": (10, 20)}
    ) == {
        "x": (11, 22),
        "y": None,
    }
    with pytest.raises(dc.ShapeError, match="structure"):
        dc.tree_map(lambda a, b: a, (1, 2), (1,))


def test_indexing_in_a_loop():
    x = np.linspace(0, 1, 300)
    assert_close(dc.grad(lambda x: sum(v * v for v in x) + x.sum())(x), 2 * x + 1)


@pytest.mark.parametrize("order", [1, 2])
@both_modes
def test_check_grads_finds_a_wrong_derivative(mode, order):
    slope = dc.scalar_rule(lambda y, x: 2.002)(lambda x: 2 * x)
    square = dc.scalar_rule(lambda y, x: slope(x) * (1.001 if order == 1 else 1))(lambda x: x * x)
    with pytest.raises(AssertionError, match=mode):
        check_grads(square, (X,), order, modes=[mode])
    if order == 2:
        check_grads(square, (X,), 1)
    check_grads(scalar, (X.astype(np.float32),), order, modes=[mode])


ROOTS = {
    "plain": np.sqrt,
    "kernel": dc.elementwise(lambda v: np.sqrt(v)),
    "jit": dc.jit(np.sqrt),
    "checkpoint": dc.checkpoint(np.sqrt),
    "max": lambda x: np.max(np.sqrt(x)),
    "scan": lambda x: dc.scan(lambda carry, v: (carry, np.sqrt(v)), None, x)[1],
}


@every_way
@pytest.mark.parametrize("root", ROOTS.values(), ids=ROOTS)
def test_a_computed_zero_of_either_sign_hides_no_infinity(grad, root):
    assert np.isnan(grad(lambda x: -np.sum(root(x) ** 2))(np.zeros(1))).all()
    assert grad(lambda x: -np.sum(np.where(x > 0, root(x), 0)))(np.zeros(1)).tolist() == [0]


@eager_and_jit
def test_a_dataclass_keeps_what_post_init_gave_it(run):
    @dataclasses.dataclass
    class Scaled:
        x: float

        def __post_init__(self):
            self.scale = 3.0

    found = run(dc.grad(lambda s: s.x * s.scale))(Scaled(2.0))
    assert (found.x, found.scale) == (3, 2)


def test_the_automatic_mode_takes_whichever_works():
    rng = np.random.default_rng(0)
    found = dc.jacobian(lambda x: x * rng.uniform(size=100))(1.0)
    assert found.tolist() == np.random.default_rng(0).uniform(size=100).tolist()
    clipped = dc.custom_jvp(lambda x: x)
    clipped.defjvp(lambda xs, ts: (xs[0], np.minimum(ts[0], 0.5)))
    assert dc.jacobian(clipped)(1.0) == 0.5


@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_arrays_in_aux_are_new_even_if_they_were_never_traced(mode):
    table = np.arange(3.0)

    def f(x):
        order = np.argsort(x)
        return np.sum(x), [order, order, table[::-1], "label"]

    _, (first, second, view, label) = dc.grad(f, has_aux=True, mode=mode)(np.array([2.0, 1.0]))
    first[:], view[:] = 7, 7
    assert (second.tolist(), table.tolist(), label) == ([1, 0], [0, 1, 2], "label")


def test_a_leaf_that_is_no_array_is_named_by_its_path():
    with pytest.raises(dc.DTypeError, match=r"the argument\['site'\]\[1\] is a str"):
        dc.grad(lambda p: p["rate"])({"rate": 1.0, "site": (2.0, "north")})


def test_dicts_keep_their_order_of_insertion():
    tree = {"z": 1.0, "a": np.ones(2), 3: 2.0}
    f = lambda p: p["z"] * p["a"].sum() * p[3]
    for g in (dc.grad(f), dc.jit(dc.grad(f, mode="forward")), dc.hessian(f), dc.jit(lambda p: p)):
        assert list(g(tree)) == ["z", "a", 3]
    assert dc.destructure({"z": 1.0, "a": 2.0})[0].tolist() == [1, 2]
    first = dc.jit(lambda p: next(iter(p.values())))
    assert (first({"a": 1.0, "b": 2.0}), first({"b": 2.0, "a": 1.0})) == (1, 2)
