"""Runs a function under each transform, and compares it with plain NumPy."""

import numpy as np

import dualcast as dc


def leaves(result):
    if isinstance(result, (tuple, list)):
        return [leaf for item in result for leaf in leaves(item)]
    return [result]


def assert_same(found, expected, label="", tolerance=64):
    """Equal shapes and dtypes, and values that are equal to rounding."""
    found, expected = leaves(found), leaves(expected)
    assert len(found) == len(expected), label
    for got, want in zip(map(np.asarray, found), map(np.asarray, expected)):
        assert (got.shape, got.dtype) == (want.shape, want.dtype), label
        if want.dtype.kind in "fc":
            error = np.finfo(want.dtype).eps * (tolerance if want.itemsize > 2 else tolerance / 16)
            np.testing.assert_allclose(got, want, error, error, err_msg=str(label))
        else:
            np.testing.assert_array_equal(got, want, err_msg=str(label))


def reverse(f):
    return lambda *args: dc.vjp(f, *args)[0]


def forward(f):
    return lambda *args: dc.jvp(f, args, dc.tree_map(np.ones_like, args))[0]


def batched(f):
    """``f`` as the second of two lanes. The first holds the same elements in reverse."""

    def run(*args):
        lanes = [np.stack([np.flip(arg), arg]) for arg in args]
        return [leaf[1] for leaf in leaves(dc.vmap(f)(*lanes))]

    return run


#: Each turns a function into one that gives the same values by way of a transform.
EAGER = {"vjp": reverse, "jvp": forward, "vmap": batched}
TRANSFORMS = {**EAGER, "jit": dc.jit}


def real_parts(result):
    """The leaves that can have a derivative, a complex one as two."""
    parts = {"f": lambda x: [x], "c": lambda x: [np.real(x), np.imag(x)]}
    kinds = [(x, np.result_type(x).kind) for x in leaves(result)]
    return [part for x, kind in kinds if kind in parts for part in parts[kind](x)]


def total(f):
    """A scalar that depends on each float that ``f`` gives, with weights that all differ."""

    def loss(*args):
        floats = real_parts(f(*args))
        weights = [np.cos(np.arange(np.size(x))).reshape(np.shape(x)) for x in floats]
        return sum((np.sum(x * w) for x, w in zip(floats, weights)), 0.0)

    return loss


def check_compiled(functions, *args, gradients=True):
    """Values and gradients of several named functions, in one compilation."""
    gradient = lambda f: dc.grad(total(f), tuple(range(len(args))))
    both = lambda f, *xs: (f(*xs), gradient(f)(*xs) if gradients else ())
    found = dc.jit(lambda *xs: [both(f, *xs) for f in functions.values()])(*args)
    for (name, f), result in zip(functions.items(), found):
        assert_same(result, both(f, *args), name)
