import array
import collections
import configparser
import contextvars
import datetime
import decimal
import functools
import random
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import scipy.stats

import dualcast as dc
from gradients import assert_close

X = np.array([1.0, 2.0])
GAIN = 2.0
UNRELATED = 0


def counted(f):
    """The jitted function, and a list with an item for each time that it was traced."""
    traces = []
    return dc.jit(lambda *args: (traces.append(1), f(*args))[1]), traces


def test_floats_and_arrays_are_traced_and_the_rest_are_keys():
    f, traces = counted(lambda x, k: x * k)
    for k, count in [(2.0, 1), (3.0, 1), (np.float64(2), 2), (1, 3), (True, 4), (2, 5), (1, 5)]:
        assert_close(f(X, k), X * k)
        assert len(traces) == count


def test_a_python_float_stays_weak():
    assert dc.jit(lambda x, k: x * (k + 1))(X.astype(np.float32), 0.5).dtype == np.float32


def helper(x):
    return x * GAIN


class Holder:
    shared = 2.0

    def __init__(self):
        self.k, self.table, self.items = 2.0, np.array([2.0]), [2.0]
        self.nested = types.SimpleNamespace(options={"k": 2.0})
        self.log = []

    def scaled(self, x):
        return x * self.k

    @property
    def gain(self):
        return self.k


class Slotted:
    __slots__ = ("k",)

    def __init__(self):
        self.k = 2.0


def put(container, key, value):
    container[key] = value


READS = {
    "attribute": (lambda h, x: x * h.k, lambda h: setattr(h, "k", 5.0)),
    "method": (lambda h, x: h.scaled(x), lambda h: setattr(h, "k", 5.0)),
    "property": (lambda h, x: x * h.gain, lambda h: setattr(h, "k", 5.0)),
    "computed name": (lambda h, x: x * getattr(h, "K".lower()), lambda h: setattr(h, "k", 5.0)),
    "hidden class attribute": (lambda h, x: x * h.shared, lambda h: setattr(h, "shared", 5.0)),
    "new attribute": (lambda h, x: x * getattr(h, "new", 2.0), lambda h: setattr(h, "new", 5.0)),
    "array contents": (lambda h, x: x * h.table, lambda h: put(h.table, 0, 5.0)),
    "array through NumPy": (lambda h, x: x * np.sum(h.table), lambda h: put(h.table, 0, 5.0)),
    "list item": (lambda h, x: x * h.items[0], lambda h: put(h.items, 0, 5.0)),
    "list length": (lambda h, x: x * sum(h.items), lambda h: h.items.append(3.0)),
    "nested dict": (
        lambda h, x: x * h.nested.options["k"],
        lambda h: put(h.nested.options, "k", 5.0),
    ),
}


@pytest.mark.parametrize("passed", [True, False], ids=["argument", "closure"])
@pytest.mark.parametrize(("read", "change"), READS.values(), ids=READS)
def test_it_retraces_when_what_it_reads_has_changed(read, change, passed):
    holder = Holder()
    f, traces = counted(read if passed else functools.partial(read, holder))
    args = (holder, X) if passed else (X,)
    assert_close([f(*args), f(*args)], [2 * X, 2 * X])
    assert len(traces) == 1
    change(holder)
    assert_close(f(*args), 5 * X)


def test_globals_closures_defaults_and_slots_are_guarded(monkeypatch):
    k, slotted = 1.0, Slotted()

    def shifted(x, by=0.0):
        return x + by

    f = dc.jit(lambda x: dc.grad(lambda y: shifted(helper(y)) ** 2 / 2)(x) * k * slotted.k)
    assert f(1.0) == 8
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    assert f(1.0) == 18
    k = 2.0
    assert f(1.0) == 36
    slotted.k = 1.0
    assert f(1.0) == 18
    shifted.__defaults__ = (1.0,)
    assert f(1.0) == 24


def test_the_data_of_scipys_objects_is_guarded():
    scipy = pytest.importorskip("scipy")
    spline = scipy.interpolate.CubicSpline([0, 1, 2], [0.0, 1.0, 4.0])
    density, prior = scipy.stats.gaussian_kde([0.0, 1.0, 3.0]), scipy.stats.norm(scale=1.0)
    series, traces = np.polynomial.Polynomial([1.0, 2.0]), []

    def f(x):
        traces.append(None)
        return x * (spline(0.5) + density.pdf(0.5)[0] + prior.pdf(0.5) + series.deriv()(0.5))

    jitted = dc.jit(f)
    for change in (
        lambda: None,
        lambda: spline.c.__imul__(2),
        lambda: density.set_bandwidth(0.3),
        lambda: prior.kwds.update(scale=2.0),
        lambda: series.coef.__imul__(3),
    ):
        change()
        assert jitted(2.0) == pytest.approx(f(2.0))
    traces.clear()
    jitted(2.0)
    assert not traces


def test_a_librarys_counter_is_not_taken_for_a_count_of_calls():
    sampler, twin = (scipy.stats.qmc.Sobol(1, seed=0) for _ in range(2))
    f = dc.jit(lambda x: x * sampler.random(1)[0, 0])
    assert [f(1.0), f(1.0)] == twin.random(2)[:, 0].tolist()


def test_a_changed_rule_retraces():
    @dc.custom_jvp
    def g(x):
        return x

    slope, compiled = dc.jit(dc.grad(g)), dc.jit(g)
    for k in (2.0, 3.0):
        g.defjvp(lambda p, t, k=k: (p[0], k * t[0]))
        assert (slope(1.0), dc.grad(compiled)(1.0)) == (k, k)


def test_what_it_does_not_read_causes_no_retrace(monkeypatch):
    holder = Holder()
    f, traces = counted(lambda x: holder.scaled(helper(x)))
    f(X)
    holder.log.append(1)
    holder.table[0] = 9
    holder.k = float("2")
    monkeypatch.setitem(globals(), "UNRELATED", 1)
    f(X)
    assert len(traces) == 1


def test_a_flag_that_the_first_call_clears():
    settings = {"first": True}

    @dc.jit
    def f(x):
        first, settings["first"] = settings["first"], False
        return x * (10 if first else 1)

    assert [f(1.0), f(1.0), f(1.0)] == [10, 1, 1]


def test_switching_between_train_and_eval_reuses_both_traces():
    class Switch(dc.Module):
        def forward(self, x):
            return x * (2 if self.training else 3)

    model = Switch()
    f, traces = counted(model)
    assert [(model.train(flag), f(1.0))[1] for flag in (True, False) * 3] == [2, 3] * 3
    assert len(traces) <= 3


def test_a_closure_over_an_outer_transforms_value_is_never_cached():
    box = {}
    f = dc.jit(lambda x: x * box["w"])

    def loss(w):
        box["w"] = w
        return f(w)

    assert [dc.grad(loss)(w) for w in (1.0, 2.0)] == [2, 4]


def test_it_warns_when_it_keeps_retracing():
    holder = Holder()
    f = dc.jit(holder.scaled)
    with pytest.warns(dc.PerformanceWarning, match="'k' keeps changing") as warned:
        for k in range(12):
            holder.k = float(k)
            assert f(1.0) == k
    assert [warning.filename for warning in warned] == [__file__]


def test_it_warns_when_it_must_compare_a_large_array():
    dataset = np.ones(200_000)
    with pytest.warns(dc.PerformanceWarning, match="1.6 MB.*'dataset'"):
        assert dc.jit(lambda x: x * dataset.sum())(1.0) == 200_000


RNG, LEGACY = np.random.default_rng(0), np.random.RandomState(0)


@pytest.mark.parametrize(
    "draw",
    [lambda: RNG.normal(), LEGACY.rand, lambda: np.random.rand(), lambda: random.random()],
)
def test_a_host_random_generator_raises(draw):
    with pytest.raises(dc.TracingError, match=r"host random generator[\s\S]*dc\.random"):
        dc.jit(lambda x: x + draw())(X)


def test_spawning_from_a_host_generator_raises():
    rng = np.random.default_rng(0)
    with pytest.raises(dc.TracingError, match="host random generator"):
        dc.jit(lambda x: x + rng.spawn(1)[0].normal())(X)


def test_a_generator_seeded_inside_is_a_constant():
    f = lambda x: x + np.random.default_rng(1).normal()
    assert_close(dc.jit(f)(X), f(X))


def test_many_threads_share_one_function():
    f = dc.jit(dc.grad(lambda x: np.sum(np.sin(x))))
    xs = [np.linspace(0, k, 5 + k % 3) for k in range(32)]
    with ThreadPoolExecutor(8) as pool:
        for x, found in zip(xs, pool.map(f, xs)):
            assert_close(found, np.cos(x))


def test_reads_by_import_by_globals_and_in_a_constructor_are_guarded(monkeypatch):
    module = types.ModuleType("settings_for_this_test")
    module.k = 1.0
    monkeypatch.setitem(sys.modules, module.__name__, module)
    settings = {"k": 1.0}

    class Made:
        def __init__(self):
            self.k = settings["k"]

    @dc.jit
    def f(x):
        import settings_for_this_test

        return x * settings_for_this_test.k * Made().k * globals()["GAIN"]

    assert f(1.0) == 2
    module.k = 2.0
    assert f(1.0) == 4
    settings["k"] = 2.0
    assert f(1.0) == 8
    monkeypatch.setitem(globals(), "GAIN", 1.0)
    assert f(1.0) == 4


def test_counting_calls_is_an_effect_at_trace_time():
    holder, count, box, table = types.SimpleNamespace(calls=0), 0, [0], collections.Counter()

    @dc.jit
    def f(x):
        nonlocal count
        holder.calls += 1
        count += 1
        box[0] += 1
        table["f"] += 1
        return x

    for x in (X, 1.0, X, 1.0):
        f(x)
    assert (holder.calls, count, box, table) == (2, 2, [2], {"f": 2})


def test_python_state_that_the_function_both_changes_and_uses_is_never_stale():
    clock, level = types.SimpleNamespace(t=0), np.ones(1)

    def timed(x):
        clock.t += 1
        return x * clock.t

    def filling(x):
        y = x * level[0]
        level[0] += 1
        return y

    for f in map(dc.jit, (timed, filling)):
        assert [f(1.0) for _ in range(3)] == [1, 2, 3]


class Setting:
    k = 1.0


def holding(holder):
    holder.k = 1.0
    return holder


KEPT = holding(Setting())
HOLDERS = {
    "ChainMap": (
        lambda: collections.ChainMap({0: 1.0}),
        lambda h: h[0],
        lambda h: h.update({0: 2.0}),
    ),
    "UserList": (lambda: collections.UserList([1.0]), lambda h: h[0], lambda h: h.insert(0, 2.0)),
    "array": (lambda: array.array("d", [1.0]), lambda h: h[0], lambda h: h.insert(0, 2.0)),
    "objects": (lambda: np.array([{0: 1.0}]), lambda h: h[0][0], lambda h: h[0].update({0: 2.0})),
    "sparse": (
        lambda: scipy.sparse.csr_array([[1.0]]),
        lambda h: h.toarray()[0, 0],
        lambda h: h.data.fill(2.0),
    ),
    "thread": (lambda: holding(threading.local()), lambda h: h.k, lambda h: setattr(h, "k", 2.0)),
    "proxy": (lambda: weakref.proxy(holding(KEPT)), lambda h: h.k, lambda h: setattr(h, "k", 2.0)),
    "ref": (lambda: weakref.ref(holding(KEPT)), lambda h: h().k, lambda h: setattr(h(), "k", 2.0)),
    "context": (
        lambda: contextvars.ContextVar("k", default=1.0),
        lambda h: h.get(),
        lambda h: h.set(2.0),
    ),
    "record": (lambda: np.ones(1, "f8,f8")[0], lambda h: h[0], lambda h: h.__setitem__(0, 2.0)),
    "settings": (
        lambda: configparser.ConfigParser({"k": "1"}),
        lambda h: h["DEFAULT"].getfloat("k"),
        lambda h: h.set("DEFAULT", "k", "2"),
    ),
    "tensor": (lambda: pytest.importorskip("torch").ones(()), float, lambda h: h.mul_(2)),
    "view": (lambda: {0: [1.0]}.values(), lambda h: max(h)[0], lambda h: max(h).insert(0, 2.0)),
}


@pytest.mark.parametrize(("make", "read", "change"), HOLDERS.values(), ids=HOLDERS)
def test_the_holders_of_libraries_are_guarded(make, read, change):
    holder = make()
    f = dc.jit(lambda x: x * read(holder))
    assert f(3.0) == 3
    change(holder)
    assert f(3.0) == 6


def test_lists_and_iterators_that_the_function_changes_and_uses_are_never_stale():
    seen, stack, clock, numbers = [], [3, 2, 1], [0], iter([1, 2, 3])

    def appending(x):
        seen.append(None)
        return x * len(seen)

    def ticking(x):
        clock[0] += 1
        return x * clock[0]

    for f in (appending, ticking, lambda x: x * stack.pop(), lambda x: x * next(numbers)):
        assert list(map(dc.jit(f), [1.0] * 3)) == [1, 2, 3]


def test_a_number_with_the_name_of_a_called_method_causes_no_retrace():
    traces = []
    trainer = types.SimpleNamespace(step=0, optimizer=types.SimpleNamespace(step=np.negative))

    @dc.jit
    def update(x):
        traces.append(None)
        return trainer.optimizer.step(x)

    for _ in range(3):
        trainer.step += 1
        assert update(1.0) == -1
    assert len(traces) == 1
    trainer.optimizer.step = np.square
    assert update(3.0) == 9


@pytest.mark.parametrize("make", [lambda: slice(0, 2), lambda: {1, 2}, lambda: np.str_("a")])
def test_equal_settings_share_a_trace(make):
    traces = []
    f = dc.jit(lambda x, setting: traces.append(None) or x)
    assert [f(1.0, make()), f(2.0, make()), len(traces)] == [1, 2, 1]


def test_dict_keys_count_by_type():
    f = dc.jit(lambda d: [x * (2 if key is True else 1) for key, x in d.items()])
    assert (f({1: 1.0}), f({True: 1.0})) == ([1], [2])


@pytest.mark.parametrize("options", [{"static_argnums": 1}, {"static_argnames": ["limits"]}])
def test_static_arguments(options):
    f = dc.jit(lambda x, limits: x if limits[0] > 0 else -x, **options)
    assert [f(2.0, (0.5,)), f(2.0, (-0.5,)), f(2.0, limits=(-0.5,))] == [2, -2, -2]
    with pytest.raises(dc.ArgumentError, match="limit'"):
        dc.jit(f, static_argnames="limit")


def test_an_int_result_stays_an_int():
    length = dc.jit(lambda x: x.shape[0])
    assert dc.jit(lambda x: x + np.ones(length(x)))(np.zeros(2)).tolist() == [1, 1]
    assert dc.jit(lambda: 10**30)() == 10**30


def test_a_draw_through_scipy_raises():
    with pytest.raises(dc.TracingError, match="host random generator"):
        dc.jit(lambda x: x + scipy.stats.norm.rvs())(1.0)


def test_a_call_that_loses_its_draws_to_another_thread_takes_the_next():
    expected, rivals = [dc.random.uniform() for _ in range(2)], []
    dc.seed(0)

    @dc.scalar_rule(None)
    def interrupted(x):
        if not rivals:
            rivals.append(threading.Thread(target=dc.random.uniform))
            rivals[0].start()
            rivals[0].join()
        return x

    assert dc.jit(lambda: interrupted(dc.random.uniform()))() == expected[1]


def test_an_object_whose_class_is_swapped_is_traced_again():
    class Double(dc.Module):
        def forward(self, x):
            return 2 * x

    class Triple(dc.Module):
        def forward(self, x):
            return 3 * x

    layer = Double()
    f = dc.jit(lambda x: layer(x))
    assert f(1.0) == 2
    layer.__class__ = Triple
    assert f(1.0) == 3


class Side(float):
    pass


class Sized:
    def __init__(self, size):
        self.size = size

    def __eq__(self, other):
        return self.size == other.size

    def __hash__(self):
        return hash(self.size)

    def __repr__(self):
        return f"Sized({self.size})"


@pytest.mark.filterwarnings("ignore::dualcast.PerformanceWarning")
@pytest.mark.parametrize(
    "place",
    [lambda x: x, lambda x: (1, [x]), lambda x: {x: 1}, lambda x: frozenset([(x,)]), Sized],
    ids=["alone", "nested", "key", "set", "attribute"],
)
def test_static_arguments_that_are_equal_but_not_the_same(place):
    kinds = (float, np.float32, np.float64, complex, np.complex64, Side)
    numbers = [kind(zero) for kind in kinds for zero in (0.0, -0.0)]
    numbers += [complex(0, -0.0), 0, False, np.int8(0)]
    f = dc.jit(repr, static_argnums=0)
    assert [f(place(x)) for x in numbers] == [repr(place(x)) for x in numbers]


@pytest.mark.parametrize(
    "pair",
    [
        ({0.0: 1}, {-0.0: 1}),
        ({(1,): 1}, {(True,): 1}),
        (range(0, 3, 2), range(0, 4, 2)),
        (decimal.Decimal("0.0"), decimal.Decimal("-0.0")),
        [datetime.time(h, tzinfo=datetime.timezone(datetime.timedelta(hours=h))) for h in (1, 2)],
    ],
)
def test_other_keys_that_are_equal_but_not_the_same(pair):
    assert [*map(dc.jit(repr), pair)] == [*map(repr, pair)]


def test_a_static_nan_is_traced_once():
    calls = []
    f = dc.jit(lambda x: calls.append(1), static_argnums=0)
    for _ in range(2):
        f((np.float32("nan"), complex("nan")))
    assert calls == [1]
