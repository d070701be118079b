"""A traceback shows the user's frames and not ours, unless the fault may be ours."""

import contextlib
import dataclasses
import gc
import io
import math
import pdb
import traceback
import weakref

import numpy as np
import pytest

import dualcast as dc
import dualcast.numpy as dnp
import dualcast_layers as nn
from dualcast._numpy.dispatch import FUNCTIONS

X = np.array([0.5, 1.5, 2.5])


@pytest.fixture(autouse=True)
def _short(monkeypatch):
    monkeypatch.delenv("DUALCAST_FULL_TRACEBACKS", raising=False)


class Calling(dc.Module):
    def __init__(self, f):
        self.f = f

    def forward(self, x):
        return self.f(x)


def with_bwd(f):
    same = dc.custom_vjp(lambda x: x)
    same.defvjp(lambda x: (x, None), lambda _, g: (f(g),))
    return same


def with_jvp(f):
    same = dc.custom_jvp(lambda x: x)
    same.defjvp(lambda xs, ts: (xs[0], f(ts[0])))
    return same


def under_strict(f):
    with dc.strict():
        return dc.grad(f)(X)


#: Each calls ``f`` on a traced vector.
ENTRIES = {
    "grad": lambda f: dc.grad(f)(X),
    "forward": lambda f: dc.value_and_grad(f, mode="forward")(X),
    "jit": lambda f: dc.jit(f)(X),
    "jit of grad": lambda f: dc.jit(dc.grad(f))(X),
    "vmap of hessian": lambda f: dc.vmap(dc.hessian(f))(X[None]),
    "jacobian": lambda f: dc.jacobian(f)(X),
    "jvp": lambda f: dc.jvp(f, (X,), (X,)),
    "vjp": lambda f: dc.vjp(f, X),
    "hvp": lambda f: dc.hvp(f, X, X),
    "sparse_jacobian": lambda f: dc.sparse_jacobian(f)(X),
    "checkpoint": lambda f: dc.grad(dc.checkpoint(f))(X),
    "scan": lambda f: dc.jit(lambda x: dc.scan(lambda c, _: (f(c), None), x, x))(X),
    "cond": lambda f: dc.jit(lambda x: dc.cond(x[0] > 0, f, f, x))(X),
    "while_loop": lambda f: dc.jit(lambda x: dc.while_loop(lambda c: c[0] > 0, f, x))(X),
    "root": lambda f: dc.grad(lambda x: dc.root(f, x))(X),
    "module": lambda f: dc.grad(nn.Sequential(nn.Tanh(), Calling(f)))(X),
    "bwd": lambda f: dc.jit(dc.grad(lambda x: x @ with_bwd(f)(x)))(X),
    "jvp rule": lambda f: dc.jit(lambda x: dc.jvp(with_jvp(f), (x,), (x,)))(X),
    "lists": lambda f: dc.grad(lambda x: dc.broadcast(f, [x]))(X),
    "strict": under_strict,
}


class MineError(Exception):
    pass


def own_error(x):
    raise MineError("no")


def assigned(x):
    np.zeros(3)[0] = x[0]


MISTAKES = {
    "own": (own_error, MineError),
    "python": (lambda x: {}[x.ndim], KeyError),
    "plain numpy": (lambda x: X + np.ones(2), ValueError),
    "drop-in": (lambda x: dnp.zeros(-1), ValueError),
    "operator": (lambda x: x + np.ones(2), dc.ShapeError),
    "function": (lambda x: np.concatenate([x, x], axis=3), dc.IndexingError),
    "method": (lambda x: x.reshape(2, 2), dc.ShapeError),
    "index": (lambda x: x[7], dc.IndexingError),
    "conversion": (lambda x: float(x[0]), dc.TracingError),
    "assignment": (assigned, dc.TracingError),
    "keyword": (lambda x: np.sort(x, order="a"), dc.NoRuleError),
    "layer": (lambda x: nn.Linear(2, 2)(x), dc.ShapeError),
}


def raised(call, *args, kind=Exception):
    try:
        call(*args)
    except kind as error:
        return error
    pytest.fail("nothing was raised")


def frames(error):
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def ours(error):
    return [f.f_code.co_name for f in frames(error) if f.f_code.co_filename != __file__]


def is_alone(error):
    return error.__cause__ is None and error.__context__ is None


@pytest.mark.parametrize("entry", ENTRIES)
def test_a_mistake_in_the_function_ends_at_its_line(entry):
    for f, kind in MISTAKES.values():
        error = raised(ENTRIES[entry], f, kind=kind)
        assert ours(error) == [] and is_alone(error), error
        assert frames(error)[-1].f_code is f.__code__


@pytest.mark.parametrize("entry", ENTRIES)
def test_a_function_that_takes_other_arguments(entry):
    def pair(x, y):
        return x

    assert ours(raised(ENTRIES[entry], pair, kind=TypeError)) == []


def checked(x):
    if x > 1:
        raise MineError(f"{x} is too large")
    return math.log(x)


def wrong_slope(x):
    return dc.scalar_rule(lambda y, t: 5.0)(lambda t: t)(x)


def solved(a):
    return np.linalg.solve(a, X).sum()


CALLS = {
    "an eager scan": lambda _: dc.scan(lambda c, x: (c[7], None), X, X),
    "an argument of jit": lambda _: dc.jit(np.sin)(np.ma.array(X)),
    "a loss that is no scalar": lambda _: dc.jit(dc.grad(np.sin))(X),
    "an integer input": lambda _: dc.grad(np.sin)(1),
    "the truth of an array": lambda _: dc.grad(lambda x: x[0] if x > 0 else x[1])(X),
    "a wrong cotangent": lambda _: dc.vjp(np.sin, X)[1](X[:2]),
    "a check in compiled code": lambda _: dc.jit(lambda x, i: x[i])(X, np.array(5)),
    "a singular matrix": lambda _: dc.jit(dc.grad(solved))(np.ones((3, 3))),
    "fused": lambda _: dc.broadcast(checked, X),
    "sequential": lambda _: dc.broadcast(checked, X, strategy="sequential"),
    "elementwise": lambda _: dc.elementwise(checked)(X),
    "math in a kernel": lambda _: dc.elementwise(checked)(-X),
    "math in python": lambda _: dc.grad(dc.elementwise(checked, strategy="sequential"))(-1.0),
    "a kernel under jit": lambda _: dc.jit(dc.elementwise(checked))(X),
    "explain": lambda _: dc.explain(checked, X, X[:2]),
    "adapt": lambda _: dc.grad(dc.adapt(lambda x: X[7] * x))(1.0),
    "math in adapt": lambda _: dc.grad(dc.adapt(checked))(-1.0),
    "a scalar rule": lambda _: dc.scalar_rule(lambda y, x: y)(checked)(X, X),
    "a layer": lambda _: nn.Sequential(nn.Linear(2, 2))(X),
    "a module's arguments": lambda _: Calling(np.sin)(X, X),
    "no forward": lambda _: dc.Module()(X),
    "a loss": lambda _: nn.mse_loss(X, X[:2]),
    "an optimiser": lambda _: nn.Adam(nn.Linear(2, 2)).step({}),
    "a state dict": lambda _: nn.Linear(2, 2).load_state_dict({}),
    "a device": lambda _: dc.to_device(X, "abacus"),
    "a draw": lambda _: dc.random.normal(-1),
    "tree_map": lambda _: dc.tree_map(own_error, [X]),
    "rebuild": lambda _: dc.destructure([X])[1](X[:2]),
    "check_grads": lambda _: dc.testing.check_grads(wrong_slope, (X,)),
    "save": lambda folder: dc.save(folder / "a", {"f": np.sin}),
    "save in no folder": lambda folder: dc.save(folder / "none" / "a", X),
    "load": lambda folder: dc.load(folder / "none"),
    "load of another format": lambda _: dc.load(__file__),
    "a dual's operator": lambda _: dc.Dual(X, X) + X[:2],
    "a dual's ufunc": lambda _: np.add(dc.Dual(X, X), X[:2]),
    "a dual's function": lambda _: np.stack([dc.Dual(X, X), X[:2]]),
    "a dual's index": lambda _: dc.Dual(X, X)[7],
}


@pytest.mark.parametrize("call", CALLS)
def test_other_calls_that_fail(call, tmp_path):
    error = raised(CALLS[call], tmp_path)
    assert ours(error) == [] and is_alone(error), error


def test_arrays_on_a_device():
    if "opencl" not in dc.backends():
        pytest.skip("needs an OpenCL device")
    x = dc.to_device(X, "opencl")
    for f in (lambda: x + X, lambda: np.dot(x, x[:2]), lambda: x[7], lambda: np.hypot(x, x[:2])):
        assert ours(raised(f, kind=dc.DualcastError)) == []


def test_the_users_frames_stay_in_order_with_their_lines():
    def inner(x):
        return x[7]

    def outer(x):
        return dc.grad(inner)(x)

    lines = traceback.extract_tb(raised(dc.jit(outer), X).__traceback__)
    assert [line.line for line in lines] == [
        "call(*args)",
        "return dc.grad(inner)(x)",
        "return x[7]",
    ]


def test_the_users_own_chain_stays_and_is_short():
    def f(x):
        try:
            return dc.grad(lambda y: y[7])(x)
        except IndexError as error:
            raise MineError from error

    try:
        raise KeyError("earlier")
    except KeyError as earlier:
        error = raised(dc.jit(f), X, kind=MineError)
        assert isinstance(error.__cause__, dc.IndexingError) and ours(error.__cause__) == []
        assert error.__cause__.__context__ is earlier
        assert raised(dc.grad(lambda x: x + X[:2]), X).__context__ is earlier


def test_an_exception_whose_class_is_frozen():
    @dataclasses.dataclass(frozen=True)
    class FrozenError(Exception):
        code: int

    def f(x):
        raise FrozenError(3)

    assert ours(raised(dc.tree_map, f, X, kind=FrozenError)) == []


@pytest.mark.parametrize("fault", [lambda: [][0], lambda: np.stack([]), lambda: (lambda: 0)(1)])
def test_a_fault_of_ours_keeps_every_frame(fault, monkeypatch):
    planted = type(fault)(fault.__code__, {"__name__": "dualcast.planted", "np": np})
    sort = eval("lambda a: planted()", {"__name__": "dualcast.planted", "planted": planted})
    monkeypatch.setitem(FUNCTIONS, np.sort, sort)
    call = lambda: dc.jit(dc.grad(lambda x: np.sort(x)))(X)
    found = ours(raised(call))
    monkeypatch.setenv("DUALCAST_FULL_TRACEBACKS", "1")
    assert found == ours(raised(call)) and "call_numpy" in found


def test_the_switch_restores_our_frames(monkeypatch):
    monkeypatch.setenv("DUALCAST_FULL_TRACEBACKS", "1")
    for f, kind in MISTAKES.values():
        assert "reverse_pass" in ours(raised(ENTRIES["jit of grad"], f, kind=kind))


def test_a_debugger_opens_in_the_users_frame():
    def f(x):
        secret = 6 * 7
        return x[secret]

    screen = io.StringIO()
    keys = io.StringIO("p secret, x.shape\nup\nwhere\ncontinue\n")
    debugger = pdb.Pdb(stdin=keys, stdout=screen, nosigint=True, readrc=False)
    debugger.reset()
    debugger.interaction(None, raised(dc.jit(dc.grad(f)), X).__traceback__)
    assert "(42, (3,))" in screen.getvalue() and "-> call(*args)" in screen.getvalue()


@contextlib.contextmanager
def without_the_collector():
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@pytest.mark.parametrize("entry", ENTRIES)
def test_the_frames_end_with_the_exception(entry):
    held = []

    def holding(mistake):
        def f(x):
            local = np.ones(1)
            held.append(weakref.ref(local))
            return mistake(x)

        return f

    with without_the_collector():
        for name, (mistake, kind) in MISTAKES.items():
            with contextlib.suppress(kind):
                ENTRIES[entry](holding(mistake))
            assert held and not any(ref() is not None for ref in held), name


@pytest.mark.parametrize("transform", [dc.grad, dc.hessian, dc.vmap])
def test_numpys_warnings_name_the_users_line(transform):
    def f(x):
        with np.errstate(divide="ignore"):
            y = np.log(x)
        y = y + np.log(np.zeros(()))
        return np.sum(y + np.sqrt(x - 1))

    def issued(function):
        with pytest.warns(RuntimeWarning) as found:
            function(np.zeros(2))
        return {(w.filename, w.lineno, str(w.message)) for w in found}

    assert issued(transform(f)) == issued(f)
    with np.errstate(invalid="raise", divide="ignore"), pytest.raises(FloatingPointError):
        transform(f)(np.zeros(2))
