"""Searches and shortcuts in straight code are found where Python cannot see their values too."""

import itertools

import numpy as np
import pytest

import dualcast as dc

ROOT, SLOPE = 5**0.5, 0.5 / 5**0.5
LANES = np.array([7.0, 5.0])


def forward(f):
    return dc.grad(f, mode="forward")


#: Each gives the slope at 5, which under vmap is on one lane only.
PATHS = {
    "jit_of_grad": lambda f: dc.jit(dc.grad(f))(5.0),
    "jit_of_forward": lambda f: dc.jit(forward(f))(5.0),
    "grad_of_jit": lambda f: dc.grad(dc.jit(f))(5.0),
    "grad_of_checkpoint": lambda f: dc.grad(dc.checkpoint(f))(5.0),
    "vmap_of_grad": lambda f: dc.vmap(dc.grad(f))(LANES)[1],
    "vmap_of_forward": lambda f: dc.vmap(forward(f))(LANES)[1],
    "grad_of_vmap": lambda f: dc.grad(lambda a: dc.vmap(f)(a).sum())(LANES)[1],
    "jit_of_vmap_of_grad": lambda f: dc.jit(dc.vmap(dc.grad(f)))(LANES)[1],
    "jit_of_grad_of_vmap": lambda f: dc.jit(dc.grad(lambda a: dc.vmap(f)(a).sum()))(LANES)[1],
    "grad_in_a_scan": lambda f: dc.scan(lambda c, a: (c, dc.grad(f)(a)), 0.0, LANES)[1][1],
}
FEW = ["jit_of_grad", "vmap_of_grad", "grad_of_vmap"]


def by_where(a):
    low, high = 0 * a, a + 1
    for _ in range(16):
        middle = (low + high) / 2
        is_low = middle * middle < a
        low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
    return low


def by_steps(direction):
    def search(a):
        x = 4.0
        for k in range(16):
            x = x - direction(x * x - a) * 2 / 2**k
        return x

    return search


def by_cond(a):
    ends = 0.0, 8.0
    for _ in range(16):
        middle = sum(ends) / 2
        keep_high, keep_low = lambda x, m, y: (m, y), lambda x, m, y: (x, m)
        ends = dc.cond(middle**2 < a, keep_high, keep_low, ends[0], middle, ends[1])
    return ends[0]


def scanned_steps(a):
    step = lambda c, _: ((c[0] - np.copysign(c[1], c[0] ** 2 - a), c[1] / 2), None)
    return dc.scan(step, (4.0, 2.0), length=30)[0][0]


def shortcut(test, value=lambda a: ROOT + 0 * a):
    return lambda a: dc.cond(test(a), value, np.sqrt, a)


TESTS = {
    "either": lambda a: (a == 5) | (a == 6),
    "negated": lambda a: np.logical_not(a != 5),
    "all": lambda a: np.all(a * np.ones(2) == 5),
    "isclose": lambda a: np.isclose(a, 5),
    "tolerance": lambda a: abs(a - 5) < 1e-9,
}
WRONG = {
    "where": (by_where, "flips"),
    "either": (shortcut(TESTS["either"]), "equality"),
    "sign": (by_steps(np.sign), "flips"),
    "heaviside": (by_steps(lambda x: 2 * np.heaviside(x, 0.5) - 1), "flips"),
    "cond": (by_cond, "flips"),
    "scan": (scanned_steps, "flips"),
    **{name: (shortcut(test), "equality|tolerance") for name, test in TESTS.items()},
}


def cases(table, everywhere):
    return [(p, name) for name in table for p in (PATHS if name in everywhere else FEW)]


@pytest.mark.parametrize(("path", "name"), cases(WRONG, {"where", "either"}))
def test_a_wrong_slope_raises(path, name):
    f, words = WRONG[name]
    with pytest.raises(dc.StrictError, match=words) as caught:
        PATHS[path](f)
    assert caught.value.where.startswith(__file__)
    with dc.strict(False):
        assert abs(PATHS[path](f) - SLOPE) > 0.1


def polished(a):
    x = by_where(a)
    for _ in range(3):
        x = (x + a / x) / 2
    return x


def leaky_store(a):
    level = 0.0
    for rain in np.arange(20.0) % 3:
        level = level + rain
        level = np.where(level > a + 0.5, level - a, level)
    return level


tangent_line = lambda a: ROOT + SLOPE * (a - 5)
SOUND = {
    "root": (lambda a: dc.root(lambda x: x * x - a, by_where(a)), SLOPE),
    "right_shortcut": (shortcut(TESTS["either"], tangent_line), SLOPE),
    "stopped": (lambda a: a * dc.stop_gradient(by_where(a)), ROOT),
    "unused": (lambda a: (by_where(a), a * a)[1], 10),
    "polished": (polished, SLOPE),
    "thresholds": (leaky_store, -3),
    "dry_day": (shortcut(lambda a: (a * 0 == 0) & (a > 1), lambda a: 2 * a), 2),
    "clipping": (shortcut(lambda a: abs(a) > 5), SLOPE),
}


@pytest.mark.parametrize(("path", "name"), cases(SOUND, {"root", "right_shortcut"}))
def test_what_only_looks_like_it_has_its_slope(path, name):
    f, slope = SOUND[name]
    np.testing.assert_allclose(PATHS[path](f), slope, rtol=1e-4)


def test_only_the_results_and_directions_that_were_asked_for_count():
    f = lambda a, b: (by_where(a), a * b)
    pull = dc.jit(lambda a, ct: dc.vjp(f, a, 2.0)[1]((ct, 1.0))[0])
    push = dc.jit(lambda a, t: dc.jvp(f, (a, 2.0), (t, 1.0))[1][1])
    assert (pull(5.0, 0.0), push(5.0, 0.0)) == (2, 5)
    for call in (pull, push):
        with pytest.raises(dc.StrictError, match="flips"):
            call(5.0, 1.0)


@pytest.mark.parametrize("device", dc.backends())
def test_a_parameter_in_float32_on_every_device(device):
    def slopes(f):
        a = dc.Parameter(dc.to_device(LANES.astype(np.float32), device))
        return dc.to_numpy(dc.jit(dc.grad(lambda a: f(a.value).sum()))(a))

    with pytest.raises(dc.StrictError, match="flips"):
        slopes(by_where)
    np.testing.assert_allclose(slopes(polished), 0.5 / LANES**0.5, rtol=1e-5)


def test_the_hessian_of_a_shortcut_that_is_right_to_first_order():
    with pytest.raises(dc.StrictError, match="equality"):
        dc.jit(dc.hessian(SOUND["right_shortcut"][0]))(5.0)


def test_judging_leaves_no_trace():
    calls, count = [], dc.State(0)

    def f(a):
        calls.append(1)
        count.value += 1
        return polished(a) + 0 * dc.random.normal(())

    np.testing.assert_allclose(PATHS["vmap_of_grad"](f), SLOPE)
    after = dc.random.normal(())
    dc.seed(0)
    dc.vmap(lambda a: a * dc.random.normal(()))(LANES)
    assert (calls, count.value, after) == ([1], 1, dc.random.normal(()))


def test_an_iterator_is_not_advanced_again():
    numbers = itertools.count()
    with pytest.raises(dc.StrictError, match="flips"):
        PATHS["vmap_of_grad"](lambda a: by_where(a) + next(numbers))
    assert next(numbers) == 1


def adapting_neuron(current):
    voltage = threshold = 0.0
    for _ in range(20):
        spike = (voltage > 1 + threshold) * 1.0
        voltage, threshold = 0.9 * voltage + current - spike, 0.9 * threshold + 0.1 * spike
    return voltage


def bouncing(height):
    speed = 0.0
    for _ in range(20):
        speed = np.where(height < 0, -speed, speed - 1)
        height = height + speed
    return height


@pytest.mark.parametrize("f", [leaky_store, adapting_neuron, bouncing])
def test_a_loop_of_thresholds_is_traced_once(f, capsys):
    dc.jit(dc.grad(lambda a: print("traced") or f(a)))(5.0)
    assert capsys.readouterr().out == "traced\n"


@pytest.mark.parametrize("a", [[5.0, -1.0, -1.0], [-1.0, -1.0, -1.0, 5.0]])
def test_a_search_at_other_elements_than_the_middle_one(a):
    def roots(a):
        low, high = np.zeros(len(a)), np.full(len(a), 8.0)
        for _ in range(50):
            middle = (low + high) / 2
            is_low = middle * middle < a
            low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
        return low.sum()

    with pytest.raises(dc.StrictError, match="flips"):
        dc.grad(roots)(np.array(a))
