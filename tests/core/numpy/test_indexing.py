"""Random indices, for reading and for assignment, against NumPy."""

import warnings

import numpy as np
import pytest

import dualcast as dc
from core.numpy.oracle import EAGER, TRANSFORMS, assert_same, check_compiled, total


def random_item(rng, lengths):
    """One part of an index for the axes that are left, and how many of them it takes."""
    n = lengths[0]
    bound = lambda: None if rng.random() < 0.4 else int(rng.integers(-n - 2, n + 3))
    places = lambda shape: rng.integers(-n - (rng.random() < 0.05), max(n, 1), shape)
    match rng.integers(10):
        case 0 | 1 | 2:
            return slice(bound(), bound(), [None, 1, 2, -1, -3][rng.integers(5)]), 1
        case 3:
            return [int, np.int32, np.array][rng.integers(3)](places(())), 1
        case 4 | 5:
            return places([(2,), (1,), (3, 1), (3, 2), (0,)][rng.integers(5)]), 1
        case 6:
            return places(2).tolist(), 1
        case 7:
            count = int(rng.integers(1, 3))
            return rng.random(lengths[:count]) < 0.5, count
    return [None, None, None, True, np.False_][rng.integers(5)], 0


def random_index(rng, shape):
    items, axis = [], 0
    while axis < len(shape) and rng.random() < 0.85:
        if rng.random() < 0.15 and not any(item is ... for item in items):
            items.append(...)
            axis += int(rng.integers(len(shape) - axis + 1))
        else:
            item, used = random_item(rng, shape[axis:])
            items.append(item)
            axis += used
    return items[0] if len(items) == 1 and rng.random() < 0.5 else tuple(items)


def random_cases(seed, count):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        shape = tuple(rng.choice([0, 1, 2, 3, 4], rng.integers(5), p=[0.04, 0.16, 0.2, 0.3, 0.3]))
        yield rng, rng.normal(size=shape), random_index(rng, shape)


def assigned(x, index, values):
    y = x[...].copy() if x.ndim else x[None].copy().reshape(())
    y[index] = values
    return y


def values_for(rng, shape):
    """Values that broadcast to a selection."""
    kept = shape[rng.integers(len(shape) + 1) :] if rng.random() < 0.5 else shape
    return rng.normal(size=[n if rng.random() < 0.8 else 1 for n in kept])


def exact_gradients(f, *args):
    """Indexing only moves numbers, so moving their serial numbers shows where each one went."""
    ends = np.cumsum([arg.size for arg in args])
    serials = np.split(np.arange(ends[-1], dtype=float), ends[:-1])
    moved = np.ravel(f(*[s.reshape(arg.shape) for s, arg in zip(serials, args)])).astype(int)
    sums = np.bincount(moved, np.cos(np.arange(moved.size)), ends[-1]).astype(float)
    return [s.reshape(arg.shape) for s, arg in zip(np.split(sums, ends[:-1]), args)]


def check(f, *args, label):
    for name, transform in EAGER.items():
        assert_same(transform(f)(*args), f(*args), (name, label))
    for mode in ("forward", "reverse"):
        found = dc.grad(total(f), tuple(range(len(args))), mode=mode)(*args)
        assert_same(found, exact_gradients(f, *args), (mode, label))


def is_valid(x, index):
    # Older NumPy only warns of an index that is out of range, if nothing is selected.
    with warnings.catch_warnings(action="error"):
        try:
            x[index]
        except (IndexError, DeprecationWarning):
            return False
    return True


@pytest.mark.parametrize("seed", range(8))
def test_reading_and_assignment(seed, monkeypatch):
    if seed % 2:  # as if the arrays were large
        monkeypatch.setattr("dualcast._numpy.selection._LARGE", 0)
    for rng, x, index in random_cases(seed, 40):
        read, write = lambda x, i=index: x[i], lambda x, v, i=index: assigned(x, i, v)
        if is_valid(x, index):
            check(read, x, label=(x.shape, index))
            values = values_for(rng, x[index].shape)
            check(write, x, values, label=(x.shape, index, values.shape))
            continue
        for transform in TRANSFORMS.values():
            with pytest.raises(IndexError):
                transform(read)(x)
            with pytest.raises(IndexError):
                transform(write)(x, np.float64(1))


def split_off_integers(index):
    """The integer parts of an index, and a function that puts others in their place."""
    items = index if isinstance(index, tuple) else (index,)
    places = [i for i, item in enumerate(items) if np.asarray(item).dtype.kind == "i"]
    rebuild = lambda new: tuple(dict(zip(places, new)).get(i, item) for i, item in enumerate(items))
    return [np.asarray(items[i]) for i in places], rebuild


@pytest.mark.parametrize("seed", range(3))
def test_traced_indices(seed):
    cases = [case for case in random_cases(100 + seed, 14) if is_valid(*case[1:])]
    integers, rebuilds = zip(*[split_off_integers(index) for _, _, index in cases])
    arrays = [(x, values_for(rng, x[index].shape)) for rng, x, index in cases]

    def everything(arrays, integers):
        results = []
        for args, parts, rebuild in zip(arrays, integers, rebuilds):
            f = lambda x, v, i=rebuild(parts): (x[i], assigned(x, i, v))  # noqa: B008
            results.append((f(*args), dc.grad(total(f), (0, 1))(*args)))
        return results

    expected = everything(arrays, integers)
    assert_same(dc.jit(everything)(arrays, integers), expected)
    second = lambda tree: dc.tree_map(lambda x: x[1], tree)
    lanes = lambda tree: dc.tree_map(lambda x: np.stack([np.flip(x), x]), tree)
    assert_same(second(dc.vmap(everything)(lanes(arrays), lanes(integers))), expected)
    if any(integers):
        assert_same(second(dc.vmap(everything, (None, 0))(arrays, lanes(integers))), expected)


@pytest.mark.parametrize("seed", range(2))
def test_constant_indices_under_jit(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3, 4, 2))
    indices = [i for i in (random_index(rng, x.shape) for _ in range(12)) if is_valid(x, i)]
    functions = {repr(i): lambda x, i=i: (x[i], assigned(x, i, 2 * x[i] + 1)) for i in indices}
    check_compiled(functions, x)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_indices_that_broadcast_to_nothing_are_not_checked(transform):
    f = lambda x: (x[[9], []], x[[9], np.zeros(3, bool)], assigned(x, ([9], False), 0.0))
    assert_same(TRANSFORMS[transform](f)(np.ones((2, 3))), f(np.ones((2, 3))))


def test_a_repeated_index_adds_when_read_and_the_last_wins_when_written():
    x = np.array([5.0, 6, 7])
    assert dc.grad(lambda x: x[[2, 0, 2, -1]] @ np.arange(1.0, 5))(x).tolist() == [2, 0, 8]
    assert dc.grad(lambda v: assigned(0 * v, [1, 1, -2], v).sum())(x).tolist() == [0, 0, 1]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_traced_mask_can_be_assigned_through(transform):
    def f(x):
        rows = assigned(x, x[:, 0] > 0, x[0] * 2)
        return assigned(x, x < 0, 0), rows, assigned(x, x.sum() > 0, x.max())

    x = np.random.default_rng(0).normal(size=(4, 3))
    assert_same(TRANSFORMS[transform](f)(x), f(x))


def test_reading_by_a_mask_works_where_its_values_are_known():
    def f(x):
        y = x.copy()
        y[y > 0] *= 3
        return y, x[x < 0] ** 2, x[np.nonzero(x > 1)], x[np.where(x > 1)]

    x = np.array([[1.5, -2], [-0.5, 3]])
    assert_same(dc.vjp(f, x)[0], f(x))
    dc.testing.check_grads(f, (x,))
    with pytest.raises(dc.TracingError, match=r"np\.where\(mask"):
        dc.jit(f)(x)


@pytest.mark.parametrize("transform", [dc.jit, dc.vmap])
def test_a_traced_index_is_checked_when_it_is_known(transform):
    x = np.ones((2, 2))
    for f in (lambda x, i: x[i], lambda x, i: assigned(x, i, 0.0)):
        with pytest.raises(dc.IndexingError, match="index -3 is out of bounds for axis 0"):
            transform(f)(x, np.array([0, -3]))
