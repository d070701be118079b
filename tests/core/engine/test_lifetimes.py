"""What the program has dropped is freed, whatever has been traced or compiled for it."""

import functools
import gc
import weakref

import numpy as np
import pytest
import scipy.special

import dualcast as dc
import dualcast_layers as nn
from dualcast._compiler.program import Compiled

pytestmark = pytest.mark.filterwarnings("ignore::dualcast.PerformanceWarning")
X = np.array([0.5, 0.25], np.float32)


class Model(dc.Module):
    def __init__(self, data):
        self.data, self.w = data, dc.Parameter(X)
        self.itself = functools.partial(self.forward)  # a cycle

    def forward(self, x):
        return np.sum(self.w * x) * self.data[0]

    @dc.jit
    def compiled(self, x):
        return self(x)


class Plain:
    __slots__ = ("data",)

    def __init__(self, data):
        self.data = data

    def forward(self, x):
        return x * self.data[0]


class Branching(Model):
    def forward(self, x):
        return np.sum(dc.broadcast(lambda v: v * self.data[0] if v > 0.3 else v, self.w * x))


class WithRule(Model):
    def forward(self, x):
        return np.sum(opaque(self.data)(self.w * x))


def opaque(data):
    f = dc.custom_vjp(lambda x: np.asarray(x) * data[0])
    f.defvjp(lambda x: (f(x), None), lambda _, g: (g * data[0],))
    return f


def opaque_scalar(data):
    body = lambda x: scipy.special.jv(data[0], x)
    return dc.scalar_rule(lambda y, x: scipy.special.jvp(data[0], x))(body)


@dc.jit
def train(model, optimizer):
    optimizer.step(dc.grad(lambda m: m(X))(model))


with_setting = dc.custom_jvp(lambda s, x: s.forward(np.asarray(x)), nondiff_argnums=0)
with_setting.defjvp(lambda s, xs, ts: (with_setting(s, xs[0]), s.forward(ts[0])))
evaluate, call = dc.jit(lambda tree: tree["model"](X)), dc.jit(lambda f: f(X))
static = dc.jit(lambda models: models[0](X), static_argnums=0)


def train_and_evaluate(model):
    train(model, nn.Adam(model))
    evaluate({"model": model})


def summed(f):
    return dc.value_and_grad(lambda x: np.sum(f(x)))


def looped(f):
    return lambda x: dc.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, f(s[1])), (0, x))[1]


def scanned(f):
    return lambda x: dc.scan(lambda c, _: (f(c), None), x, length=2)[0]


def scaled(data):
    f = dc.custom_jvp(lambda x: x * data[0])
    f.defjvp(lambda xs, ts: (f(xs[0]), ts[0] * data[0]))
    return f


USES = {
    "two functions": lambda data: train_and_evaluate(Model(data)),
    "a model with a kernel": lambda data: train_and_evaluate(Branching(data)),
    "a model with a rule": lambda data: train_and_evaluate(WithRule(data)),
    "a jitted method": lambda data: Model(data).compiled(X),
    "a static argument": lambda data: static((Model(data),)),
    "a bound method": lambda data: call(Plain(data).forward),
    "a closure": lambda data: call(lambda x: x * data[0]),
    "an opaque rule": lambda data: dc.jit(summed(opaque(data)))(X),
    "an opaque rule in a scan": lambda data: summed(scanned(opaque(data)))(X),
    "an opaque rule on lanes": lambda data: dc.jit(dc.vmap(opaque(data)))(X),
    "an opaque scalar rule": lambda data: dc.jit(summed(opaque_scalar(data)))(X),
    "an opaque rule's setting": lambda data: dc.jit(lambda x: with_setting(Plain(data), x))(X),
    "a rule in a while loop": lambda data: dc.jit(summed(looped(scaled(data))))(X),
    "a rule in a kernel": lambda data: summed(dc.elementwise(scaled(data)))(X),
    "a kernel": lambda data: summed(dc.elementwise(Plain(data).forward))(X),
    "adapt": lambda data: summed(dc.adapt(lambda x: x * data[0]))(X),
    "root": lambda data: dc.jit(
        summed(lambda a: dc.root(lambda x, a: x * data[0] - a, a / data[0], a))
    )(X),
    "checkpoint": lambda data: summed(dc.checkpoint(scaled(data)))(X),
}


def sweep(use, rounds):
    sets = [np.full(3, i + 1.5, np.float32) for i in range(rounds)]
    refs = [*map(weakref.ref, sets)]
    while sets:
        use(sets.pop())
    return refs


def alive(refs):
    return sum(ref() is not None for ref in refs)


@pytest.mark.parametrize("name", USES)
def test_a_collection_frees_it(name):
    refs = sweep(USES[name], 2)
    gc.collect()
    gc.collect()  # for the cycles that the caches let go of only after the first
    assert alive(refs) == 0


@pytest.fixture
def no_collections():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_collections")
def test_a_sweep_frees_its_models_as_it_goes():
    refs, teacher = [], nn.Linear(2, 1)
    loss = dc.jit(lambda student, teacher: np.sum(student(X) - teacher(X)))
    for _ in range(5):
        student = nn.Linear(2, 1)
        np.testing.assert_allclose(loss(student, teacher), student(X) - teacher(X), atol=1e-6)
        refs.append(weakref.ref(student.weight))
        assert alive(refs) == 1


@pytest.mark.usefixtures("no_collections")
@pytest.mark.parametrize("holder", [[None], {0: None}], ids=["list", "dict"])
def test_what_a_function_captured_goes_once_it_is_replaced(holder):
    f = dc.jit(lambda x: holder[0].forward(x))

    def use(data):
        holder[0] = Plain(data)
        assert f(1.0) == data[0]

    assert alive(sweep(use, 4)) == 1


def test_what_the_program_still_has_is_not_traced_again():
    models, current, traces = [Model(X * k) for k in range(3)], {}, []
    given = dc.jit(lambda f: traces.append(1) or f(X))
    captured = dc.jit(lambda: traces.append(1) or current["model"](X))
    for _ in range(2):
        for current["model"] in models:
            assert given(current["model"].forward) == captured()
        gc.collect()
    assert len(traces) == 6


@pytest.mark.parametrize("rule", [opaque, opaque_scalar])
def test_an_opaque_rule_that_lives_is_compiled_once(monkeypatch, rule):
    f = summed(scanned(rule(X)))
    first = f(X)[0]
    gc.collect()
    monkeypatch.delattr(Compiled, "_build")
    assert f(X)[0] == first
