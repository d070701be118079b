"""Shortcuts, searches and solvers that stop too soon raise by default, and nothing else does."""

import collections
import inspect
import math
import queue
import types

import numpy as np
import pytest

import dualcast as dc
from core.checks import solvers
from core.checks.solvers import SOUND, WRONG
from dualcast._checks.staged import staged_signs

A = np.array


def each(f, strategy="fused"):
    return lambda a, b: dc.broadcast(f, a, b, strategy=strategy).sum()


def in_python(f):
    return lambda a, b: sum(f(*pair) for pair in zip(a, b))


def scanned(f):
    step = lambda total, pair: (total + dc.broadcast(f, *pair), None)
    return lambda a, b: dc.scan(step, 0.0, (a, b))[0]


def in_a_branch(f):
    return lambda a, b: dc.cond(b[0] > -1, each(f), lambda a, b: a.sum(), a, b)


def by_duals(f):
    return lambda a, b: A([(f(d := dc.Dual(x, 1.0), y) + 0 * d).tangent for x, y in zip(a, b)])


def sparse(f):
    return lambda a, b: dc.sparse_jacobian(lambda a: np.stack([f(a, b) + 0 * a[0]]))(a).toarray()[0]


#: Each gives the slopes in ``a``. The first five get every function, and the others a few.
PATHS = {
    "reverse": lambda f: dc.grad(in_python(f)),
    "forward": lambda f: dc.grad(in_python(f), mode="forward"),
    "adapted": lambda f: dc.grad(dc.adapt(in_python(f))),
    "fused": lambda f: dc.grad(each(f)),
    "jit_forward": lambda f: dc.jit(dc.grad(each(f), mode="forward")),
    "python_checkpoint": lambda f: dc.grad(dc.checkpoint(in_python(f))),
    "sequential": lambda f: dc.grad(each(f, "sequential")),
    "fused_forward": lambda f: dc.grad(each(f), mode="forward"),
    "jit_of_grad": lambda f: dc.jit(dc.grad(each(f))),
    "grad_of_jit": lambda f: dc.grad(dc.jit(each(f))),
    "vmap_of_grad": lambda f: dc.vmap(dc.grad(lambda a, b: dc.broadcast(f, a, b))),
    "grad_of_vmap": lambda f: dc.grad(lambda a, b: dc.vmap(dc.elementwise(f))(a, b).sum()),
    "scan": lambda f: dc.grad(scanned(f)),
    "cond": lambda f: dc.jit(dc.grad(in_a_branch(f))),
    "checkpoint": lambda f: dc.grad(dc.checkpoint(each(f))),
    "inside_a_kernel": lambda f: dc.elementwise(dc.grad(f), strategy="fused"),
    "duals": by_duals,
    "sparse": lambda f: sparse(in_python(f)),
    "sparse_fused": lambda f: sparse(each(f)),
}
FEW_WRONG = [row for row in WRONG if row[1] in ((5, 10), (2, math.sqrt(2))) or row is WRONG[0]]
FEW_SOUND = [row for row in SOUND if row[0] in (solvers.dry_day, solvers.series)] + SOUND[-2:]


def cases(rows, few):
    return [
        pytest.param(path, *row, id=f"{path}-{row[0].__name__}-{row[1]}")
        for i, path in enumerate(PATHS)
        for row in (rows if i < 5 else few)
    ]


def arrays(point, dtype=float):
    return [np.full(2, x, dtype) for x in point]


def marked_lines(*functions):
    sources = map(inspect.getsourcelines, functions)
    return [
        first + i for lines, first in sources for i, line in enumerate(lines) if "# here" in line
    ]


@pytest.mark.parametrize(("path", "f", "point", "words"), cases(WRONG, FEW_WRONG))
def test_a_wrong_slope_raises_with_its_line(path, f, point, words):
    with pytest.raises(dc.StrictError, match=words) as caught:
        PATHS[path](f)(*arrays(point))
    lines = marked_lines(f) or [*marked_lines(solvers.is_one), inspect.getsourcelines(f)[1] + 1]
    if f is solvers.through_a_flag:  # a kernel names the branch, and Python the comparison
        lines.append(lines[0] + 2)
    if f is solvers.through_an_argument:
        lines += marked_lines(solvers._unless)
    assert any(caught.value.where.startswith(f"{solvers.__file__}:{line}:") for line in lines)


@pytest.mark.parametrize(("path", "f", "point", "slope"), cases(SOUND, FEW_SOUND))
def test_what_only_looks_like_it_has_its_slope(path, f, point, slope):
    np.testing.assert_allclose(PATHS[path](f)(*arrays(point)), slope, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("path", PATHS)
def test_strict_false_gives_the_slope_of_the_steps(path):
    slopes = PATHS[path](solvers.newton)
    with dc.strict(False):
        assert slopes(*arrays((4, 2))).tolist() == [0, 0]
    with pytest.raises(dc.StrictError):
        slopes(*arrays((4, 2)))


def test_no_name_of_a_users_function_or_file_exempts_it():
    source = "def _extreme(a, b):\n    return b if a == 0 else a + b"
    exec(compile(source, "dualcast_layers_study/model.py", "exec"), scope := {"__name__": "model"})
    with pytest.raises(dc.StrictError, match="equality"):
        PATHS["fused"](scope["_extreme"])(*arrays((0, 1)))


class Memo:
    """Remembers its last answer, as a model does for an optimiser that asks twice."""

    def __init__(self, is_new):
        self.last, self.is_new = None, is_new

    def __call__(self, x):
        if self.last is None or self.is_new(x, self.last):
            self.last, self.answer = x, np.sum(np.exp(x))
        return self.answer / np.sum(x)


MEMOS = {
    "operator": (lambda x, last: x != last, 2.0),
    "numpy_first": (lambda x, last: np.float64(last) != x, 2.0),
    "isclose": (dc.adapt(lambda x, last: not math.isclose(x, last)), 200.0),
    "all": (lambda x, last: not np.all(x == last), A([1.0, 2.0])),
    "any": (lambda x, last: (x != last).any(), A([1.0, 2.0])),
    "generator": (lambda x, last: any(a != b for a, b in zip(x, last)), A([1.0, 2.0])),
    "tuples": (lambda x, last: tuple(x) != tuple(last), A([1.0, 2.0])),
    "array_equal": (lambda x, last: not np.array_equal(x, last), A([1.0, 2.0])),
    "allclose": (lambda x, last: not np.allclose(x, last), A([1.0, 20.0])),
    "norm": (lambda x, last: np.linalg.norm(x - last) > 1e-12, A([1.0, 2.0])),
    "complex": (lambda x, last: x * 1j != last * 1j, 2.0),
}


@pytest.mark.parametrize("mode", ["reverse", "forward"])
@pytest.mark.parametrize("name", MEMOS)
def test_a_memo_that_was_filled_without_derivatives(name, mode):
    is_new, x = MEMOS[name]
    f = Memo(is_new)
    answer = f(x)
    with pytest.raises(dc.StrictError):
        dc.grad(f, mode=mode)(x)
    assert f.last is x and f(x) == answer


@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_a_memo_that_was_filled_with_them(mode):
    def twice(x):
        f = Memo(MEMOS["all"][0])
        return f(x) + f(1 * x)

    expected = dc.grad(lambda x: 2 * np.sum(np.exp(x)) / np.sum(x))(A([1.0, 2.0]))
    np.testing.assert_allclose(dc.grad(twice, mode=mode)(A([1.0, 2.0])), expected)


def test_a_memo_that_is_then_asked_for_another_point():
    f = Memo(MEMOS["operator"][0])
    f(2.0)
    with pytest.raises(dc.StrictError, match="equality"):
        dc.grad(lambda x: f(x) + f(x + 1))(2.0)


def test_a_shortcut_for_a_vector_of_zeros():
    with pytest.raises(dc.StrictError, match="equality"):
        dc.grad(lambda w: np.sin(w).sum() if np.any(w) else 0.0)(np.zeros(3))


def test_a_shortcut_whose_other_branch_cannot_be_differentiated():
    annuity = lambda r: 10.0 if r == 0 else (1 - math.pow(1 + r, -10)) / r
    with pytest.raises(dc.StrictError, match="equality"):
        dc.grad(annuity)(0.0)


@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_a_harmless_shortcut_beside_state_host_draws_and_rules(mode):
    rng, recent = np.random.default_rng(0), collections.deque([1.0], maxlen=3)
    straight = dc.custom_jvp(lambda x: np.round(x))
    straight.defjvp(lambda primals, tangents: (np.round(primals[0]), tangents[0]))

    def f(a):
        recent.append(recent[-1] + 1)
        return solvers.sinc(a, 3.0) + a * recent[-1] * rng.uniform() + straight(a)

    first, second = np.random.default_rng(0).uniform(size=2)
    assert dc.grad(f, mode=mode)(0.0) == pytest.approx(2 * first + 1)
    assert list(recent) == [1, 2] and rng.uniform() == second


def test_a_function_that_writes_to_a_queue_is_not_run_again():
    waiting = queue.Queue()
    with pytest.raises(dc.StrictError, match="equality"):
        dc.grad(lambda a: waiting.put(1) or solvers.sinc(a, 3.0))(0.0)
    assert waiting.qsize() == 1


def test_a_shortcut_on_a_parameter():
    class Model(dc.Module):
        def __init__(self):
            self.power = dc.Parameter(1.0)

        def forward(self, x):
            return x if self.power == 1 else x**self.power

    with pytest.raises(dc.StrictError, match="equality"):
        dc.grad(lambda m: m(3.0))(Model())


def conjugate_gradients(matrix, load):
    x, miss = 0 * load, load
    way = miss
    while np.sqrt(miss @ miss) > 1e-12:
        length = (miss @ miss) / (way @ matrix @ way)
        x, new = x + length * way, miss - length * (matrix @ way)
        way, miss = new + (new @ new) / (miss @ miss) * way, new
    return x


@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_a_value_that_converges_before_its_slope(mode):
    shift = np.roll(np.eye(6), 1, axis=0)
    matrix, probe = 3 * np.eye(6) - shift - shift.T, np.arange(6.0) ** 2
    slopes = dc.grad(lambda load: probe @ conjugate_gradients(matrix, load), mode=mode)
    with pytest.raises(dc.StrictError, match="tolerance"):
        slopes(np.ones(6))


def test_one_warm_start_among_many_solves():
    squares = np.arange(1.0, 201)
    starts = np.sqrt(squares) * np.where(squares == 77, 1, 1 + 1e-9)
    with pytest.raises(dc.StrictError, match="tolerance"):
        dc.grad(in_python(solvers.newton))(squares, starts)


def test_root_cures_only_the_solver_that_it_follows():
    def f(a):
        return solvers.bisection(a, 10.0) + solvers.cured(solvers.bisection)(2 * a, 10.0)

    with pytest.raises(dc.StrictError, match="flips"):
        dc.grad(f)(5.0)


def by_where(a, low=0.0, high=10.0):
    for _ in range(40):
        low, high = halved((low, high), a)
    return low


def halved(bracket, a):
    middle = (bracket[0] + bracket[1]) / 2
    is_low = middle**2 < a
    return np.where(is_low, middle, bracket[0]), np.where(is_low, bracket[1], middle)


def start(a):
    return np.zeros(a.shape), np.full(a.shape, 10.0)


ARRAY_SOLVERS = {
    "scan": lambda a: dc.scan(lambda c, _: (halved(c, a), None), start(a), length=40)[0][0],
    "while_search": lambda a: dc.while_loop(
        lambda c: np.max(c[1] - c[0]) > 1e-9, lambda c: halved(c, a), start(a)
    )[0],
    "while_newton": lambda a: dc.while_loop(
        lambda x: np.linalg.norm(x * x - a) > 1e-12, lambda x: (x + a / x) / 2, np.full(3, 2.0)
    ),
    "while_any": lambda a: dc.while_loop(
        lambda x: np.any(abs(x * x - a) > 1e-12), lambda x: (x + a / x) / 2, np.full(3, 2.0)
    ),
}


@pytest.mark.parametrize("wrap", [lambda f: f, dc.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("mode", ["reverse", "forward"])
@pytest.mark.parametrize("name", ARRAY_SOLVERS)
def test_solvers_on_whole_arrays(name, mode, wrap):
    solve, a = ARRAY_SOLVERS[name], np.full(3, 4.0)
    with pytest.raises(dc.StrictError, match=r"test_wrong_slopes\.py"):
        wrap(dc.grad(lambda a: solve(a).sum(), mode=mode))(a)
    cured = lambda a: dc.root(lambda x: x * x - a, solve(a)).sum()
    np.testing.assert_allclose(wrap(dc.grad(cured, mode=mode))(a), 0.25, rtol=1e-6)


@pytest.mark.parametrize("wrap", [lambda f: f, dc.jit, dc.vmap], ids=["eager", "jit", "vmap"])
@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_a_shortcut_by_cond(mode, wrap):
    def slope(smooth, x):
        f = lambda x: dc.cond(x == 0, lambda: 1.0, lambda: smooth(x) / x)
        return wrap(dc.grad(f, mode=mode))(np.full(2, x) if wrap is dc.vmap else x)

    np.testing.assert_array_equal(slope(np.sin, 0.0), 0)
    np.testing.assert_allclose(slope(np.expm1, 1.0), 1)
    with pytest.raises(dc.StrictError, match="equality"):
        slope(np.expm1, 0.0)


def test_the_hessian_of_a_shortcut_by_cond():
    with pytest.raises(dc.StrictError, match="equality"):
        dc.jit(dc.hessian(lambda x: dc.cond(x == 0, lambda: 1.0, lambda: np.sin(x) / x)))(0.0)


def test_a_python_loop_that_bisects_whole_arrays():
    with pytest.raises(dc.StrictError, match="flips"):
        dc.grad(lambda a: by_where(a).sum())(A([2.0, 3.0, 5.0]))


def in_an_attribute(a):
    model = types.SimpleNamespace()
    model.is_linear = solvers.is_one(a)
    return 3.0 if model.is_linear else 3**a


def in_a_dict(a):
    flags = {"is_linear": a == 1}
    return 3.0 if flags["is_linear"] else 3**a


def in_a_cond(a):
    return dc.cond((a == 1) | (a == 0), lambda: 3.0, lambda: 3**a)


def on_finer_grids(a):
    low, high = 0.0, 10.0
    for _ in range(4):
        grid = np.linspace(low, high, 51)
        best = int(np.argmin((grid**2 - 2 * a) ** 2))
        low, high = grid[best - 1], grid[best + 1]
    return low


def by_the_best_neighbour(a):
    x = 5.0
    for k in range(40):
        x = min((x - 3 / 2**k, x, x + 3 / 2**k), key=lambda x: (x * x - 2 * a) ** 2)
    return x


@pytest.mark.parametrize("mode", ["reverse", "forward"])
@pytest.mark.parametrize(
    "f", [in_an_attribute, in_a_dict, in_a_cond, on_finer_grids, by_the_best_neighbour]
)
@pytest.mark.parametrize("wrap", [lambda f: f, dc.adapt], ids=["plain", "adapted"])
def test_flags_that_are_handed_on_and_searches_that_choose(f, mode, wrap):
    with pytest.raises(dc.StrictError, match=r"equality|flips"):
        dc.grad(wrap(f), mode=mode)(1.0)


@pytest.mark.parametrize("wrap", [lambda f: f, dc.adapt], ids=["plain", "adapted"])
def test_a_flag_that_is_given_to_numpy_only_selects(wrap):
    def f(a):
        mask = a == 0
        return np.where(a == 0, 3.0, 3 + a) + np.where(mask, 0.0, a) + a * float(a == 0)

    assert dc.grad(wrap(f))(0.0) == 1


def test_root_cures_a_search_on_finer_grids():
    cured = lambda a: dc.root(lambda x: x * x - 2 * a, on_finer_grids(a))
    np.testing.assert_allclose(dc.grad(cured)(1.0), 0.5**0.5, rtol=1e-3)


def test_choosing_among_scores_that_settle_is_no_search():
    def relaxed(a):
        x = a * A([1.0, 2.0, 4.0, 9.0])
        for _ in range(30):
            x = x + 0.5 * (x.mean() - x) + 0 * x[np.argmax(x)]
        return x[0] + max(a * A([1.0, 3.0]), key=abs)

    np.testing.assert_allclose(dc.grad(relaxed)(1.5), 7)


def log_of_rain(x):
    return 0.0 if x == 0 else x * np.log(x)


MODES = {
    "reverse": dc.grad,
    "forward": lambda f: dc.grad(f, mode="forward"),
    "jit": lambda f: dc.jit(dc.grad(f)),
    "jit_forward": lambda f: dc.jit(dc.grad(f, mode="forward")),
}
RAIN, STARTS = A([0.0, 1.0, 0.0, 2.0]), A([2.0, 3.0, 3.0, 3.0])
warm = dc.elementwise(solvers.newton)
#: What lies outside a kernel decides whether a sign in it matters. Each is taken at 4.
AROUND_A_KERNEL = {
    "dry_days": (lambda p: dc.broadcast(log_of_rain, p * RAIN).sum(), np.log(4 * 64) + 3),
    "dry_days_in_a_call": (
        lambda p: dc.jit(dc.elementwise(log_of_rain))(p * RAIN).sum(),
        np.log(4 * 64) + 3,
    ),
    "root": (lambda a: dc.root(lambda x: x * x - a, warm(a, STARTS)).sum(), 1),
    "stopped": (lambda a: a * dc.stop_gradient(warm(a, STARTS)).sum(), 8),
    "left_out": (lambda a: warm(a, STARTS)[1:].sum(), 0.75),
    "masked": (lambda a: np.where(STARTS > 2, warm(a, STARTS), 0).sum(), 0.75),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", AROUND_A_KERNEL)
def test_a_sign_counts_only_if_the_derivative_depends_on_it(name, mode):
    f, slope = AROUND_A_KERNEL[name]
    np.testing.assert_allclose(MODES[mode](f)(4.0), slope, rtol=1e-9)


@pytest.mark.parametrize("f", [in_python(solvers.shortcut), each(solvers.shortcut)])
def test_other_arguments_directions_and_results(f):
    a, b = arrays((0, 3))
    assert dc.grad(f, 1)(a, b).tolist() == [1, 1]
    assert dc.jvp(f, (a, b), (0 * a, b))[1] == 6
    assert dc.grad(lambda a: (a.sum(), f(a, b)), has_aux=True)(a)[0].tolist() == [1, 1]


@pytest.mark.parametrize("call", [lambda f, a, b: f(a, b), dc.broadcast], ids=["python", "kernel"])
def test_a_shortcut_that_is_right_only_to_first_order(call):
    with pytest.raises(dc.StrictError, match="equality"):
        dc.hessian(lambda a: call(solvers.sinc, a, np.float64(3)))(0.0)
    cured = solvers.cured(solvers.newton)
    assert dc.hessian(lambda a: call(cured, a, np.float64(2)))(4.0) == pytest.approx(-1 / 32)


def test_the_runs_that_clear_a_sign_leave_nothing_behind():
    log, counts, scratch, steps = [], {"calls": 0}, np.zeros(1), dc.State(0)

    def f(a):
        log.append("called")
        counts["calls"] += 1
        scratch[0] += 1
        steps.value = steps.value + 1
        return solvers.sinc(a, 3.0) + a * dc.random.uniform(())

    dc.seed(0)
    draws = [dc.random.uniform(()) for _ in range(2)]
    dc.seed(0)
    assert dc.grad(f)(0.0) == draws[0] and dc.random.uniform(()) == draws[1]
    assert (log, counts, scratch[0], steps.value) == (["called"], {"calls": 1}, 1, 1)


@pytest.mark.parametrize("mode", MODES)
def test_an_error_commits_nothing(mode):
    steps = dc.State(0)

    def f(a):
        steps.value = steps.value + 1
        return warm(a, STARTS).sum()

    with pytest.raises(dc.StrictError):
        MODES[mode](f)(4.0)
    assert steps.value == 0


@pytest.mark.parametrize("device", dc.backends())
@pytest.mark.parametrize("mode", ["reverse", "jit_forward"])
def test_float32_on_every_device(device, mode):
    def slopes(f, point):
        a, b = dc.to_device(arrays(point, np.float32), device)
        return dc.to_numpy(MODES[mode](each(f))(a, b))

    for f, point, words in FEW_WRONG[:2]:
        with pytest.raises(dc.StrictError, match=words):
            slopes(f, point)
    assert slopes(solvers.sinc, (0, 3)).tolist() == [0, 0]
    with pytest.raises(dc.StrictError, match="equality"):
        dc.grad(lambda a: solvers.shortcut(a[0], 3.0))(dc.to_device(np.zeros(2, "f4"), device))


def test_a_differentiated_table():
    f = lambda table: dc.broadcast(lambda i: solvers.shortcut(table[i], 3.0), np.arange(2)).sum()
    assert dc.grad(f)(A([1.0, 2.0, 0.0])).tolist() == [3, 3, 0]
    with pytest.raises(dc.StrictError, match="equality"):
        dc.grad(f)(A([1.0, 0.0, 2.0]))


@pytest.mark.parametrize("trips", [12, 200])
def test_thresholds_on_noise_are_no_search(trips):
    def store(rate, seed):
        level = 0.0
        for _ in range(trips):
            seed = (seed * 37.1234567) % 1
            level += seed - 0.5
            if level > rate:
                level *= 0.5
        return level

    seeds = np.random.default_rng(0).uniform(size=100_000)
    slope = lambda seeds, how: dc.grad(lambda r: dc.broadcast(store, r, seeds, strategy=how).sum())
    assert slope(seeds, "fused")(0.1) == slope(seeds[:20], "sequential")(0.1) == 0


@pytest.mark.parametrize("wrap", [*MODES.values(), lambda f: f, dc.jit, dc.elementwise])
def test_root_refuses_what_is_no_solution(wrap):
    def f(a):
        return dc.root(lambda x, a: x * x - a, 1.0, a)

    with pytest.raises(dc.StrictError, match=r"residual is -3\.0"):
        wrap(f)(np.float64(4))
    with dc.strict(False):
        assert wrap(f)(np.float64(4)) in (0.5, 1)  # the slope of the equation there, or the point


@pytest.mark.parametrize("unit", [1e-20, 1, 1e20])
def test_the_residual_may_have_any_unit(unit):
    slope = lambda x: dc.grad(lambda a: dc.root(lambda x: unit * (x * x - a), x))(4.0)
    assert slope(2 + 1e-6) == pytest.approx(0.25, rel=1e-6)
    with pytest.raises(dc.StrictError, match="no solution"):
        slope(2.1)


def test_a_root_at_zero_between_large_terms_and_one_outside_the_domain():
    assert dc.grad(lambda p: dc.root(lambda x: x + 1e12 - p, 3e-4))(1e12) == 1
    with pytest.raises(dc.StrictError, match="residual is nan"), np.errstate(invalid="ignore"):
        dc.grad(lambda a: dc.root(lambda x: np.log(x) - a, -1.0))(0.0)


def test_strict_false_inside_strict():
    with dc.strict(), dc.strict(False):
        assert dc.grad(solvers.shortcut)(0.0, 3.0) == dc.grad(abs)(0.0) == 0
        assert np.geterr()["invalid"] == "warn"


@pytest.mark.parametrize(
    "f", [solvers.newton, solvers.newton_with_a_break, solvers.newton_with_two_tolerances]
)
def test_only_the_residual_is_watched_and_not_its_bound(f, monkeypatch):
    """A bound that was taken for a residual would have every element solved a second time."""
    watched, mark = set(), staged_signs._Screen.mark

    def spy(self, node, args, state):
        watched.add(node.params["site"])
        mark(self, node, args, state)

    monkeypatch.setattr(staged_signs._Screen, "mark", spy)
    # Audits are cached by type, and no other test has this shape.
    dc.grad(each(f))(np.full((3, 1, 1), 4.0), np.full((3, 1, 1), 3.0))
    assert len(watched) == 1
