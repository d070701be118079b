import types

import numpy as np
import pytest

import dualcast as dc
from dualcast.testing import check_grads
from gradients import assert_close, both_modes, eager_and_jit, every_way, finite_differences

XS = np.random.default_rng(0).uniform(0.2, 1.0, (7, 2))


def python_scan(f, carry, xs, reverse=False, checkpoint=False):
    ys = [None] * len(xs)
    for i in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[i] = f(carry, xs[i])
    return carry, np.stack(ys)


def recurrence(scan, **options):
    def f(xs):
        w = xs[:2].T

        def step(carry, x):
            h, count = carry
            h = np.tanh(w @ (h + x)) * xs[0, 0]
            return (h, count + 1), h * count

        (h, count), ys = scan(step, (0.0, 0), xs, **options)
        return h.sum() * count + np.sum(ys * xs)

    return f


@every_way
@pytest.mark.parametrize("options", [{}, {"reverse": True}, {"checkpoint": True}], ids=str)
def test_scan_matches_a_python_loop(grad, options):
    f, oracle = recurrence(dc.scan, **options), recurrence(python_scan, **options)
    assert_close(f(XS), oracle(XS))
    assert_close(grad(f)(XS), finite_differences(oracle, XS), 1e-6, 1e-8)


def test_scan_to_second_order():
    check_grads(recurrence(dc.scan, reverse=True, checkpoint=True), (XS,))


@eager_and_jit
def test_scan_with_no_steps_or_no_xs(run):
    doubling = lambda c, _: (2 * c, c)
    carry, ys = run(lambda c: dc.scan(doubling, c, None, length=3))(1.0)
    assert (carry, ys.tolist()) == (8, [1, 2, 4])
    empty = lambda c: dc.scan(doubling, c, np.zeros((0, 2)))
    assert run(empty)(np.ones(2))[1].shape == (0, 2)
    assert run(dc.grad(lambda c: empty(c)[0]))(1.0) == 1


@eager_and_jit
def test_a_scalar_carry_promotes_and_broadcasts(run):
    total, _ = run(lambda xs: dc.scan(lambda c, x: (c + x, None), 0, xs))(XS.astype(np.float32))
    assert total.dtype == np.float32
    assert_close(total, XS.sum(0), 1e-6)


def test_scan_traces_its_body_a_fixed_number_of_times():
    calls = []
    dc.scan(lambda c, x: (calls.append(1) or c + x, None), np.float64(0), np.ones(500))
    assert len(calls) == 1


def test_python_control_flow_in_an_eager_scan():
    f = lambda xs: dc.scan(lambda c, x: (c + x * x if x > 0.5 else c, None), 0.0, xs)[0]
    assert_close(dc.grad(f)(XS[:, 0]), np.where(XS[:, 0] > 0.5, 2 * XS[:, 0], 0))
    with pytest.raises(dc.TracingError, match="elementwise"):
        dc.jit(f)(XS[:, 0])


def newton(loop):
    def f(x):
        target = x[0] * x[1] + 1
        test = lambda c: abs(c[0] ** 2 - target) > 1e-3
        root, path = loop(test, lambda c: ((c[0] + target / c[0]) / 2, c[1] + c[0]), (x[0], 0))
        return root * path

    return f


def python_while(test, body, carry):
    while test(carry):
        carry = body(carry)
    return carry


@every_way
def test_while_loop_matches_a_python_loop(grad):
    expected = finite_differences(newton(python_while), XS[0])
    assert_close(grad(newton(dc.while_loop))(XS[0]), expected, 1e-6)


@eager_and_jit
def test_lanes_of_a_while_loop_stop_at_different_times(run):
    xs = XS * np.logspace(0, 2, len(XS))[:, None]
    mapped = run(dc.vmap(newton(dc.while_loop)))
    assert_close(mapped(xs), [newton(python_while)(x) for x in xs])
    check_grads(mapped, (xs[:3],))
    expected = [finite_differences(newton(python_while), x) for x in xs]
    assert_close(run(dc.vmap(dc.grad(newton(dc.while_loop))))(xs), expected, 1e-5)


def test_one_compiled_gradient_serves_any_number_of_trips():
    slope = dc.jit(dc.grad(lambda x: dc.while_loop(lambda c: c < 100, lambda c: 2 * c, x)))
    assert [slope(x) for x in (200.0, 60.0, 1.0)] == [1, 2, 128]


@eager_and_jit
@both_modes
@pytest.mark.filterwarnings("error")
def test_an_untaken_branch_contributes_nothing(run, mode):
    def risky(x):
        endless_if_negative = dc.while_loop(lambda c: c < 1, lambda c: 2 * c, x)
        looked_up = dc.numpy.take(np.arange(9.0), (x * x).astype(int))
        return np.sqrt(x) + endless_if_negative + looked_up

    f = lambda x: dc.cond(x > 0, risky, lambda x: 3 * x, x)
    xs, expected = np.array([-4.0, 0.0, 0.25]), [3, 3, 5]
    assert_close(run(dc.vmap(dc.grad(f, mode=mode)))(xs), expected)
    assert_close(run(dc.grad(lambda xs: dc.vmap(f)(xs).sum(), mode=mode))(xs), expected)
    assert_close([run(dc.grad(f, mode=mode))(x) for x in xs], expected)
    with pytest.raises(IndexError, match="index 16"):
        run(dc.vmap(f))(-xs)


def test_the_branches_of_cond_promote():
    f = dc.jit(lambda p, x: dc.cond(p, lambda: np.zeros(2, np.int8), lambda: x))
    x = np.ones(2, np.float32)
    assert [(y.dtype, y.tolist()) for y in (f(np.True_, x), f(np.False_, x))] == [
        (np.float32, [0, 0]),
        (np.float32, [1, 1]),
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: dc.cond(x > 0, np.sin, np.cos, x), r"scalar.*\(2,\)"),
        (lambda x: dc.cond(x[0] > 0, lambda: x, lambda: (x, x)), "branches of cond"),
        (lambda x: dc.cond(x[0] > 0, lambda: x, lambda: x[:1]), r"\(2,\) and \(1,\)"),
        (lambda x: dc.scan(lambda c, r: (np.append(c, r), r), x, x), r"\(2,\) and \(3,\)"),
        (lambda x: dc.scan(lambda c, r: ((c, c), r), x, x), "carry of scan"),
        (lambda x: dc.scan(lambda c, r: c, x, x), "not a pair"),
        (lambda x: dc.scan(lambda c, r: (c, r), 0.0, (x, x[:1])), "one length"),
        (lambda x: dc.while_loop(lambda c: c < 1, lambda c: c, x), "scalar"),
    ],
)
def test_control_flow_that_does_not_fit(call, message):
    with pytest.raises(ValueError, match=message):
        dc.jit(call)(XS[0])


def test_a_host_generator_in_a_loop_body_raises():
    rng = np.random.default_rng(0)
    with pytest.raises(dc.TracingError, match=r"dc\.random"):
        dc.scan(lambda c, x: (c + rng.normal(), None), 0.0, XS)


@eager_and_jit
def test_cells_stand_for_their_contents_in_carries_and_results(run):
    start, rows = dc.Parameter(np.array([1.0, 2.0])), np.array([2.0, 3.0])

    def f(start, flag):
        last, ys = dc.scan(lambda carry, row: (carry * row, start), start, rows)
        doubled = dc.while_loop(lambda carry: carry[0] < 3, lambda carry: carry * 2, start)
        return np.sum(last + ys[1] + doubled + dc.cond(flag > 0, lambda: start, lambda: last))

    assert run(dc.grad(f))(start, 1.0).tolist() == [12, 12]


@eager_and_jit
def test_branches_match_dicts_by_key(run):
    f = lambda p: dc.cond(p > 0, lambda: {"a": p, "b": 2 * p}, lambda: {"b": p, "a": 3 * p})
    assert run(f)(-1.0) == {"a": -3, "b": -1}


@eager_and_jit
def test_the_test_of_a_loop_may_write_and_draw(run):
    tests = dc.State(0)

    def heads(_):
        tests.value += 1
        return dc.random.uniform() < 0.9

    trips = next(n for n in range(999) if dc.random.uniform() >= 0.9)
    draws = dc.random.state.value.tolist()
    dc.seed(0)
    slope = run(dc.grad(lambda x: dc.while_loop(heads, lambda carry: carry * 2, x)))(1.0)
    assert (slope, tests.value, dc.random.state.value.tolist()) == (2**trips, trips + 1, draws)


ONCE_FOR_ALL = {
    "scan": lambda effect: dc.scan(lambda c, x: (c, effect(x)), None, np.ones(3)),
    "branching scan": lambda effect: dc.scan(lambda c, x: (c, effect(x) or x), None, np.ones(3)),
    "while": lambda effect: dc.jit(lambda x: dc.while_loop(lambda c: c < 3, effect, x))(1.0),
    "cond": lambda effect: dc.vmap(lambda x: dc.cond(x > 0, effect, np.sin, x))(np.ones(3)),
}


@pytest.mark.parametrize("flow", ONCE_FOR_ALL.values(), ids=ONCE_FOR_ALL)
def test_python_state_that_a_body_changes_is_refused(flow):
    level, buffer, holder = 0.0, np.zeros(1), types.SimpleNamespace(cell=None)

    def rebinding(x):
        nonlocal level
        level = 0.5 * level + x
        return level

    def filling(x):
        buffer[0] += 1
        return x + buffer[0]

    def making(x):
        holder.cell = dc.State(0.0) if holder.cell is None else holder.cell
        holder.cell.value += x
        return holder.cell.value

    for effect, name in [(rebinding, "level"), (filling, "buffer"), (making, "cell")]:
        with pytest.raises(dc.TracingError, match=rf"changes '{name}'[\s\S]*dc\.State"):
            flow(effect)


def test_a_body_may_fill_a_cache_and_keep_a_log():
    cache, log = {}, []

    def body(carry, _):
        log.append(None)
        return carry + cache.setdefault("step", np.arange(2.0)), None

    assert dc.scan(body, np.zeros(2), length=3)[0].tolist() == [0, 3]


def test_a_host_generator_under_vmap_raises():
    rng = np.random.default_rng(0)
    with pytest.raises(dc.TracingError, match="host random generator"):
        dc.vmap(lambda x: x + rng.normal())(np.zeros(3))


@pytest.mark.parametrize("chunk", [1, 2, None])
def test_forward_over_reverse_of_a_compiled_while_loop(chunk):
    f = dc.jit(lambda x: np.sum(dc.while_loop(lambda c: c[0] < 10, np.square, x)))
    x = np.array([2.0, 1.0, 3.0])
    value, slope = dc.value_and_grad(lambda x: np.sum(dc.grad(f)(x)), mode="forward", chunk=chunk)(
        x
    )
    assert (value, slope.tolist()) == (np.sum(4 * x**3), (12 * x**2).tolist())


@pytest.mark.parametrize("run", [lambda f: f, dc.jit])
def test_a_python_float_as_first_carry_does_not_widen_the_rows(run):
    x = np.float32([1, 2, 3])
    ys = run(lambda x: dc.scan(lambda c, i: (c + x[i], c), 0.0, np.arange(3))[1])(x)
    np.testing.assert_array_equal(ys, np.float32([0, 1, 3]), strict=True)


@pytest.mark.parametrize("transform", [lambda f: f, dc.jit, lambda f: lambda x: dc.vjp(f, x)[0]])
def test_a_result_is_never_the_argument_itself(transform):
    def f(x):
        y = 2 * x
        dc.cond(x[0] > 0, lambda y: y, np.negative, y)[0] = 0
        dc.while_loop(lambda y: y[0] < 0, np.negative, y)[1] = 0
        dc.scan(lambda y, _: (y, None), y, x)[0][2] = 0
        return y

    assert transform(f)(np.ones(3)).tolist() == [2, 2, 2]
