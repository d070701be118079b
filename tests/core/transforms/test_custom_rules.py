import math

import numpy as np
import pytest
import scipy.special

import dualcast as dc
from dualcast.testing import check_grads
from gradients import WAYS, assert_close, both_modes, eager_and_jit, every_way

X = np.array([0.5, 1.5, 2.0])


def declared(kind, body, slope):
    if kind == "scalar_rule":
        return dc.scalar_rule(lambda y, x: slope(x))(body)
    if kind == "custom_jvp":
        f = dc.custom_jvp(body)
        f.defjvp(lambda p, t: (f(p[0]), slope(p[0]) * t[0]))
        return f
    f = dc.custom_vjp(body)
    f.defvjp(lambda x: (f(x), x), lambda x, g: (slope(x) * g,))
    return f


every_kind = pytest.mark.parametrize("kind", ["scalar_rule", "custom_jvp", "custom_vjp"])
ROUTES = {
    "direct": lambda f, x: f(x),
    "vmap": lambda f, x: dc.vmap(f)(x),
    "fused": lambda f, x: dc.broadcast(lambda v: f(v) if v > 0 else v, x, strategy="fused"),
    "sequential": lambda f, x: dc.broadcast(f, x, strategy="sequential"),
    "scan": lambda f, x: dc.scan(lambda c, v: (c, f(v)), None, x)[1],
    "cond": lambda f, x: dc.vmap(lambda v: dc.cond(v > 0, f, np.sin, v))(x),
}
every_route = pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)


@every_kind
@every_route
def test_no_path_bypasses_a_rule(kind, route):
    f = declared(kind, lambda x: x**2, lambda x: 7 * x**2)
    loss = lambda x: np.sum(route(f, x) * X)
    for name, grad in WAYS.items():
        np.testing.assert_allclose(grad(loss)(X), 7 * X**3, err_msg=name)
    for mode in ("forward", "reverse"):
        assert_close(dc.hessian(loss, mode=mode)(X), np.diag(14 * X**2))


@every_kind
@every_route
@eager_and_jit
def test_an_opaque_body_works_through_its_rule(kind, route, run):
    f = declared(kind, lambda x: np.sinh(np.asarray(x)), np.cosh)
    for mode in ("forward", "reverse"):
        value, slope = run(dc.value_and_grad(lambda x: route(f, x).sum(), mode=mode))(X)
        assert_close(value, np.sinh(X).sum())
        assert_close(slope, np.cosh(X))


@every_kind
@every_way
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_selection_zeros_pass_through_a_rule(kind, grad):
    f = declared(kind, np.sqrt, lambda x: 0.5 / np.sqrt(x))
    loss = lambda x: np.where(x > 0, -f(x), x).sum() + f(x)[2]
    assert_close(grad(loss)(np.array([-1.0, 0.0, 4.0, 1.0])), [1, 1, 0, -0.5])


@every_kind
@eager_and_jit
@both_modes
def test_a_rule_in_a_kernel_sees_only_elements_that_reach_it(kind, run, mode):
    def body(x):
        assert np.all(np.asarray(x) > 0)
        return np.log(np.asarray(x))

    f = declared(kind, body, lambda x: math.exp(-math.log(x)) if x < 10 else 0.1)
    loss = lambda x: dc.broadcast(lambda v: f(v) if v > 0 else -v, x, strategy="fused").sum()
    assert_close(run(dc.grad(loss, mode=mode))(np.array([-1.0, 2.0, 0.0])), [-1, 0.5, -1])


@every_kind
@eager_and_jit
def test_a_closure_over_a_differentiated_value_raises(kind, run):
    loss = lambda w: declared(kind, lambda x: w * x, lambda x: w)(w)
    with pytest.raises(dc.TracingError, match="argument"):
        run(dc.grad(loss))(2.0)
    constant = lambda x, w: declared(kind, lambda x: w * x, lambda x: 3 * w)(x)
    assert run(dc.grad(constant))(2.0, 5.0) == 15


def test_scalar_rules_broadcast_and_use_math():
    @dc.scalar_rule(lambda y, a, b: a / y, lambda y, a, b: b / math.hypot(a, b))
    def length(a, b):
        return math.sqrt(a * a + b * b) if a != 0 else abs(b)

    assert_close(length(X[:, None], X), np.hypot(X[:, None], X))
    assert length(X.astype(np.float32), 2).dtype == np.float32
    check_grads(length, (X[:, None], X))


@every_way
def test_a_rule_for_a_ufunc_covers_direct_calls(grad):
    loss = lambda x: (
        scipy.special.j0(x).sum() + dc.broadcast(lambda v: scipy.special.j0(v), x).sum()
    )
    with pytest.raises(dc.NoRuleError, match=r"j0[\s\S]*scalar_rule"):
        grad(loss)(X)
    dc.scalar_rule(lambda y, x: -scipy.special.j1(x))(scipy.special.j0)
    assert_close(grad(loss)(X), -2 * scipy.special.j1(X))


@dc.custom_vjp
def clip_gradient(x):
    return x


clip_gradient.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))


@every_route
@eager_and_jit
def test_a_nonlinear_bwd_gets_the_real_cotangent_and_has_no_forward_mode(route, run):
    loss = lambda x: np.sum(route(lambda v: 0.5 * clip_gradient(v), x) * np.array([0.5, 4, -9]))
    assert_close(run(dc.grad(loss))(X), [0.25, 1, -1])
    with pytest.raises(dc.NoRuleError, match=r"clip_gradient is not linear"):
        run(dc.grad(loss, mode="forward"))(X)


def test_a_nonlinear_jvp_rule_has_no_reverse_mode():
    f = dc.custom_jvp(lambda x: x)
    f.defjvp(lambda p, t: (p[0], t[0] + 1))
    with pytest.raises(dc.NoRuleError, match="not linear"):
        dc.grad(f)(1.0)


def test_an_opaque_bwd_gets_plain_arrays():
    solve = dc.custom_vjp(lambda a, b: np.linalg.solve(a, b))

    def bwd(residuals, g):
        a, x = residuals
        db = np.linalg.solve(a.T, g)
        return -np.outer(db, x), db

    solve.defvjp(lambda a, b: (x := solve(a, b), (a, x)), bwd)
    a = np.diag(X) + 0.1
    check_grads(solve, (a, X), 1, modes=["reverse"])
    assert_close(dc.jacobian(solve, 1)(a, X), np.linalg.inv(a))
    assert_close(dc.jit(solve)(a, X), np.linalg.solve(a, X))
    assert_close(dc.vmap(solve, (None, 0))(a, np.eye(3)), np.linalg.inv(a).T)


@eager_and_jit
def test_trees_defaults_and_arguments_without_derivatives(run):
    def body(name, pair, n, k=2.0):
        return {"y": getattr(np, name)(pair[0]) * pair[1] ** n * k, "n": n}

    def jvp_rule(name, primals, tangents):
        ((_, b), n, k), ((da, db), _, dk) = primals, tangents
        out = body(name, *primals)
        return out, {"y": out["y"] * (da + n * db / b + dk / k), "n": None}

    def bwd(name, residuals, g):
        y, b, n = residuals
        return (y * g["y"], np.sum(y * g["y"] * n / b)), None, None

    forward, reverse = dc.custom_jvp(body, (0,)), dc.custom_vjp(body, (0,))
    forward.defjvp(jvp_rule)
    reverse.defvjp(lambda name, p, n, k: (out := body(name, p, n, k), (out["y"], p[1], n)), bwd)
    for f in (forward, reverse):
        check_grads(run(lambda a, b, f=f: f("exp", (a, b), n=3)["y"]), (X, 1.2))


def test_a_function_without_its_rule_says_so():
    with pytest.raises(dc.NoRuleError, match="defvjp"):
        dc.grad(dc.custom_vjp(lambda x: x))(1.0)


@every_way
def test_a_rules_result_is_matched_by_key(grad):
    f = dc.custom_vjp(lambda x: {"a": x, "b": 0 * x})
    f.defvjp(lambda x: ({"b": 0 * x, "a": x}, None), lambda _, g: (g["a"],))
    assert grad(lambda x: f(x)["a"] @ x)(np.array([1.0, 2.0])).tolist() == [2, 4]


@every_way
def test_a_modules_parameters_cannot_slip_past_a_rule(grad):
    holder = dc.Module()
    holder.w = dc.Parameter(np.ones(2))
    rebuild = dc.destructure(holder)[1]
    f = dc.custom_jvp(lambda m: np.sum(m.w))
    f.defjvp(lambda ms, _: (f(ms[0]), 0.0))
    with pytest.raises(dc.TracingError, match="not one of its arguments"):
        grad(lambda v: f(rebuild(v)))(np.ones(2))
    assert f(holder) == 2


@every_way
def test_defjvps(grad):
    f = dc.custom_jvp(lambda a, b, c: a * b * c)
    f.defjvps(lambda t, out, a, b, c: 10 * t, None, lambda t, out, a, b, c: t * out)
    assert grad(lambda x: f(*x))(np.array([1.0, 2.0, 3.0])).tolist() == [10, 0, 6]


@pytest.mark.parametrize("position", [1, (-1,)])
def test_a_rule_may_branch_on_a_number_without_a_derivative(position):
    f = dc.custom_vjp(lambda x, sign: x, nondiff_argnums=position)
    f.defvjp(lambda x, sign: (x, None), lambda sign, _, g: (g if sign > 0 else -g,))
    loss = lambda xs: np.sum(dc.vmap(lambda x: f(x, -0.5))(xs))
    assert dc.grad(loss)(np.ones(2)).tolist() == [-1, -1]


@every_way
def test_an_integer_without_a_partial_stays_an_integer(grad):
    f = dc.scalar_rule(None, lambda y, n, x: n * y)(lambda n, x: sum([x] * n))
    assert grad(lambda x: np.sum(f(2, x)))(np.array([1.0, 2.0])).tolist() == [4, 8]


def test_a_partial_that_forgets_the_output_is_refused():
    with pytest.raises(dc.ArgumentError, match="the output and then every input"):
        dc.scalar_rule(lambda x: 2 * x)


def test_a_bwd_that_uses_cells_leaves_no_tracer_in_them():
    seen = dc.State(0.0)

    def bwd(_, g):
        seen.value = g
        return (g,)

    f = dc.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), bwd)
    assert dc.jit(dc.grad(lambda x: 3 * f(x)))(1.0) == seen.value == 3
    with pytest.raises(dc.NoRuleError, match="forward mode"):
        dc.grad(f, mode="forward")(1.0)
    with pytest.raises(dc.TracingError, match="uses a State"):
        dc.grad(dc.jit(f))(1.0)
    assert seen.value == 3


def test_a_rule_that_closes_over_a_finished_trace_says_so():
    def scaled_gradient(x, scale):
        f = dc.custom_vjp(lambda x: x)
        f.defvjp(lambda x: (x, None), lambda _, g: (g * scale,))
        return f(x)

    assert dc.jit(dc.grad(scaled_gradient))(1.0, 2.0) == 2
    with pytest.raises(dc.TracingError, match=r"closes over[\s\S]*as an argument"):
        dc.grad(dc.jit(scaled_gradient))(1.0, 2.0)


@pytest.mark.parametrize("transform", [lambda f: f, dc.jit])
def test_a_partial_derivative_sees_its_closure_as_it_was_at_the_call(transform):
    def f(x):
        for k in (2.0, 3.0):
            x = dc.scalar_rule(lambda y, x: k)(lambda x: k * x)(x)  # noqa: B023
        return x

    assert transform(dc.grad(f))(1.0) == 6
