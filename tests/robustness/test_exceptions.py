"""An exception in any part of any transform comes out as it is, and commits nothing."""

import numpy as np
import pytest

import dualcast as dc
from core.numpy.oracle import assert_same
from robustness.training import Training, X, context


def scalar(f):
    return lambda x: np.sum(f(x) ** 2)


def rows(f):
    return lambda x: dc.scan(lambda c, row: (c * 0.5 + f(row), None), x[0], x)[0]


def loop(f):
    return lambda x: dc.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, f(c[1])), (0, x))[1]


def branch(f):
    return lambda x: dc.cond(x[0, 0] > 0, f, np.negative, x)


def each(f):
    return lambda x: dc.broadcast(f, x[0], strategy="sequential")


def strictly(f):
    return dc.strict()(dc.grad(scalar(f)))


TRANSFORMS = {
    "grad": lambda f: dc.grad(scalar(f)),
    "forward grad": lambda f: dc.grad(scalar(f), mode="forward", chunk=6),
    "jvp": lambda f: lambda x: dc.jvp(f, (x,), (x,)),
    "jacobian": dc.jacobian,
    "hessian": lambda f: dc.hessian(scalar(f)),
    "vmap": dc.vmap,
    "vmap of grad": lambda f: dc.vmap(dc.grad(scalar(f))),
    "jit": dc.jit,
    "jit of grad": lambda f: dc.jit(dc.grad(scalar(f))),
    "grad of jit": lambda f: dc.grad(scalar(dc.jit(f))),
    "checkpoint": lambda f: dc.grad(scalar(dc.checkpoint(f))),
    "scan": rows,
    "grad of scan": lambda f: dc.grad(scalar(rows(f))),
    "while_loop": loop,
    "cond": branch,
    "jit of cond": lambda f: dc.jit(branch(f)),
    "grad of broadcast": lambda f: dc.grad(scalar(each(f))),
    "strict": strictly,
}
REVERSE = ["grad", "vmap of grad", "jit of grad", "grad of jit", "checkpoint", "grad of scan"]


class Switch:
    def __init__(self, error):
        self.error = error

    def __call__(self, x):
        if self.error:
            raise self.error
        return x


def in_the_function(fail):
    return lambda x: np.sin(fail(x))


def in_a_jvp_rule(fail):
    sine = dc.custom_jvp(lambda x: np.sin(x))
    sine.defjvp(lambda xs, vs: (np.sin(xs[0]), np.cos(xs[0]) * fail(vs[0])))
    return sine


def in_a_pullback(fail):
    sine = dc.custom_vjp(lambda x: np.sin(x))
    sine.defvjp(lambda x: (np.sin(x), x), lambda x, ct: (fail(ct) * np.cos(x),))
    return sine


CASES = [
    *[(in_the_function, name) for name in TRANSFORMS],
    *[(in_a_jvp_rule, name) for name in [*REVERSE, "forward grad", "jvp", "hessian"]],
    *[(in_a_pullback, name) for name in [*REVERSE, "hessian", "strict"]],
]


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt, MemoryError, StopIteration])
@pytest.mark.parametrize(("part", "name"), CASES)
def test_the_call_can_be_made_again(part, name, kind):
    training, fail = Training(), Switch(kind("the user's own"))

    def using(sine, note=training.note):
        return TRANSFORMS[name](lambda x: sine(note(x) + dc.random.uniform(())))

    function, start = using(part(fail)), training.state_dict()
    before, outside = training.contents(), context()
    with pytest.raises(BaseException) as caught:
        function(X)
    # Python itself wraps a StopIteration that passes through a generator.
    assert fail.error in (caught.value, caught.value.__cause__)
    assert (training.contents(), context()) == (before, outside)
    fail.error = None
    found, after = function(X), training.contents()
    training.load_state_dict(start)
    assert_same(found, using(np.sin)(X))
    assert training.contents() == after != before
