"""Every way to differentiate, in one form, so that they stack.

Each takes a function from arrays to a tuple of arrays, and gives another. Its first result is the
slope of a weighted sum of the results, along a fixed direction: an error in any element of the
Jacobian shows in it, and finite differences get it from two calls. The function's own results
follow.
"""

import itertools

import numpy

import dualcast as dc
import dualcast.numpy as np
from differential.noise import directions, floats, inner, weights


def assert_apart(results, args):
    """No result shares memory with another, or with an argument."""
    results, args = ([x for x in xs if type(x) is numpy.ndarray] for xs in (results, args))
    for a, b in (*itertools.combinations(results, 2), *itertools.product(results, args)):
        assert not numpy.shares_memory(a, b), "a result shares its memory"


def assert_alike(derivatives, values):
    found, expected = ([(x.shape, x.dtype) for x in xs] for xs in (derivatives, values))
    assert found == expected, f"derivatives of types {found} for values of types {expected}"


def total(results):
    return inner(np, floats(results), weights(np, floats(results)))


def along(gradients, args, results):
    assert_alike(gradients, args)
    assert_apart([*gradients, *results], args)
    return (inner(np, gradients, directions(np, args)), *results)


def gradients_and_results(f, **options):
    def loss(*args):
        results = f(*args)
        return total(results), results

    return lambda *args: dc.grad(loss, tuple(range(len(args))), has_aux=True, **options)(*args)


def slope_from(differentiated):
    def slope(*args):
        gradients, results = differentiated(*args)
        return along(gradients, args, results)

    return slope


def by_grad(f, **options):
    return slope_from(gradients_and_results(f, **options))


def by_jitted_grad(f):
    """The gradients leave compiled code whole, so their memory is checked too."""
    return slope_from(dc.jit(gradients_and_results(f)))


def by_parameter(f, model, **options):
    """The slope in ``model.p``, which ``f`` reaches through its globals."""

    def slope(*args):
        def loss(_):
            results = f(*args)
            return total(results), results

        gradients, results = dc.grad(loss, has_aux=True, **options)(model)
        return along([gradients["p"]], [model.p.value], results)

    return slope


def by_jvp(f):
    def slope(*args):
        results, tangents = dc.jvp(f, args, directions(np, args))
        tangents = [tangent for y, tangent in zip(results, tangents) if y.dtype.kind == "f"]
        assert_alike(tangents, floats(results))
        assert_apart([*results, *tangents], args)
        return (total(tangents), *results)

    return slope


def by_vjp(f):
    def slope(*args):
        results, pullback = dc.vjp(f, *args)
        given = iter(weights(np, floats(results)))
        seeds = tuple(next(given) if y.dtype.kind == "f" else np.zeros_like(y) for y in results)
        return along(pullback(seeds), args, results)

    return slope


def by_jacobian(f, **options):
    def rows(*args):
        results = f(*args)
        terms = [y * w for y, w in zip(floats(results), weights(np, floats(results)))]
        return [np.sum(term, axis=tuple(range(term.ndim - 1))) for term in terms], results

    def slope(*args):
        numbers = tuple(range(len(args)))
        blocks, results = dc.jacobian(rows, numbers, has_aux=True, **options)(*args)
        return (sum(inner(np, block, directions(np, args)) for block in blocks), *results)

    return slope


def by_hvp(f):
    """The second derivative along the direction, and nothing else."""
    return lambda *args: along(
        dc.hvp(lambda args: total(f(*args)), args, directions(np, args)), args, ()
    )


def by_hessian(f, **options):
    """The same as :func:`by_hvp`, from the Hessian in a step along each argument's direction."""

    def curvature(*args):
        def moved(steps):
            ways = directions(np, args)
            return total(f(*[x + s.astype(x.dtype) * way for x, s, way in zip(args, steps, ways)]))

        return (np.sum(dc.hessian(moved, **options)(np.zeros(len(args)))),)

    return curvature
