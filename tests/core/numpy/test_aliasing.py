"""Views and writes act as in NumPy, and nothing outside a transform can reach into it."""

import itertools

import numpy as np
import pytest

import dualcast as dc
import dualcast.numpy as dnp
from core.numpy.oracle import TRANSFORMS, assert_same, leaves, total

VIEWS = [
    *("{}.T", "{}[::-1]", "{}[1:]", "{}[..., ::2]", "{}[-1]", "{}[..., 0]", "{}[None]", "{}[...]"),
    *("{}.reshape(-1)", "{}.reshape(2, -1)", "{}.ravel()", "{}.ravel('F')", "{}.squeeze()"),
    *("np.flip({})", "np.rot90({})", "np.split({}, 2)[1]", "np.atleast_3d({})", "{}.real"),
    *("dnp.asarray({})", "dnp.ascontiguousarray({})", "{}.astype(float, copy=False)"),
    *("np.diagonal({})", "np.broadcast_to({0}, {0}.shape)", "np.diff({}, 0)"),
]
COPIES = [
    *("{}.copy()", "np.copy({})", "{}.flatten()", "{}[[0]]", "{} * 0.5", "+{}", "{}.astype(float)"),
    *("dnp.array({})", "np.sum({}, ())", "{}.sum()", "np.tile({}, 1)", "np.roll({}, 0)"),
    *("np.zeros_like({})", "{}.flat[:]", "np.repeat({}, 1)", "np.concatenate([{}])"),
]
WRITES = [
    *("{0} += {1}.mean()", "{0} *= 0.5", "{0}[0] = {1}.sum()", "{0}[...] = np.sin(np.flip({0}))"),
    *("{0}[1:] += {0}[:-1]", "{0}[[0, 0]] -= 1", "np.tanh({0}, out={0})", "{0}.flat[-1] = 2"),
]


def run(lines, x):
    names = {"np": np, "dnp": dnp, "a0": x.copy(), "a1": x.T * 2}
    exec("\n".join(lines), names)
    return [value for name, value in names.items() if name[0] == "a"]


def random_program(rng, x):
    """Statements that NumPy accepts."""
    lines, count = [], 2
    while len(lines) < 9:
        first, second = (f"a{max(rng.integers(count, size=2))}" for _ in range(2))
        if writes := rng.random() < 0.35:
            line = rng.choice(WRITES).format(first, second)
        else:
            line = f"a{count} = " + rng.choice(VIEWS if rng.random() < 0.7 else COPIES).format(
                first
            )
        try:
            if run([*lines, line], x)[-1].size:
                lines, count = [*lines, line], count + (not writes)
        except (ValueError, IndexError, TypeError):
            continue
    return lines


def programs(seed, count):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(2, 4))
    return x, [random_program(rng, x) for _ in range(count)]


def depends_on_layout(lines, x):
    try:
        dc.vjp(lambda x: run(lines, x), x)
    except dc.TracingError as error:
        assert "memory layout" in str(error), lines
        assert any(word in "".join(lines) for word in ("reshape", "ravel", "contiguous")), lines
        return True
    return False


@pytest.mark.parametrize("seed", range(6))
def test_random_programs_of_views_and_writes(seed):
    x, candidates = programs(seed, 25)
    accepted = [lines for lines in candidates if not depends_on_layout(lines, x)]
    assert len(accepted) > len(candidates) / 2
    for lines in accepted:
        f = lambda x, lines=lines: run(lines, x)
        for name in ("vjp", "jvp", "vmap"):
            assert_same(TRANSFORMS[name](f)(x), f(x), (name, lines))
        dc.testing.check_grads(f, (x,), 1)


def test_random_programs_under_jit():
    x, candidates = programs(100, 12)
    accepted = [lines for lines in candidates if not depends_on_layout(lines, x)]
    f = lambda x: [run(lines, x) for lines in accepted]
    both = lambda x: (f(x), dc.grad(total(f))(x))
    assert_same(dc.jit(both)(x), both(x))


WITHOUT_AXES = [
    *("s", "s.T", "s[...]", "s.copy()", "np.copy(s)", "s.astype(float)", "np.where(s > 0, s, 0)"),
    *("dnp.asarray(s)", "dnp.array(s).astype(float)", "dnp.array(s).copy()", "dnp.array(s) * 2"),
    *("np.zeros_like(s)", "np.nan_to_num(s)", "np.clip(s, 0, 9)", "np.select([s > 0], [s])"),
    *("np.tile(s, ())", "np.roll(s, 1)", "np.tensordot(s, s, 0)", "np.inner(s[None], s[None])"),
]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_scalars_are_immutable_and_arrays_without_axes_are_not(transform):
    def f(x):
        results = []
        for source in WITHOUT_AXES:
            s = x.sum()
            alias = made = eval(source, {"np": np, "dnp": dnp, "s": s})
            made += 1
            s.flat[0] = 7
            results.append((s, alias, made))
        return results

    assert_same(TRANSFORMS[transform](f)(np.ones(2)), f(np.ones(2)))


def test_a_long_chain_of_views():
    def f(x):
        whole = rest = x.copy()
        while len(rest) > 1:
            rest = rest[1:]
        rest *= 3
        whole += 1
        return rest[0] * whole[-1]

    assert dc.grad(f)(np.ones(1500))[-2:].tolist() == [0, 24]


def test_a_view_made_by_a_function_without_a_rule_is_never_stale():
    def f(x):
        z = dnp.zeros((2, 2, 2))
        view = np.ravel(z, "K")
        z[0] = x
        return view.sum()

    with pytest.raises(dc.TracingError, match="memory layout"):
        dc.grad(f)(1.0)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    "write",
    ["x[0] = 1", "x += 1", "x.T[1:][0] *= 2", "np.sin(x, out=x)", "x.ravel()[0] = 1", "x.sort()"],
)
def test_writing_to_an_input_raises(transform, write):
    x = np.ones((2, 2))
    with pytest.raises(dc.TracingError, match=r"(?s)an input of a transform.*x\.copy\(\)"):
        TRANSFORMS[transform](lambda x: exec(write, {"np": np, "x": x}))(x)
    assert (x == 1).all()


USES = [
    *("c * x", "x / c", "c @ x", "np.where(m, x, c) ** 2", "x[i] * x[m].sum()", "x[l]"),
    *("np.maximum(x, c) * x", "np.stack([c, x]).prod(0)", "np.take(x, i)", "np.outer(c, x[:2])"),
    *("np.sum(x * x, where=m)", "np.interp(c, np.arange(len(x)), x)", "np.sin(x[::2])"),
    *("np.broadcast_arrays(c, x)[0] * x", "dnp.full_like(x, c) * x", "np.average(x, weights=c)"),
    *("set_(x, i, c) * x", "set_(x, ..., c) * x", "set_(x, i, x * x)", "np.exp(x)", "x * x"),
    "np.positive(c, out=x.copy()) * x",
]


def set_(x, index, values):
    y = x.copy()
    y[index] = values
    return y


@pytest.mark.parametrize("size", [4, 5000])
@pytest.mark.parametrize("source", USES)
def test_later_changes_never_reach_a_gradient(source, size):
    rng = np.random.default_rng(0)
    x, c, i = rng.normal(size=size), rng.uniform(1, 2, size), rng.integers(size, size=size)
    names = {"np": np, "dnp": dnp, "set_": set_, "c": c, "i": i, "m": i % 2 == 0, "l": [0, 1]}
    result, pullback = dc.vjp(eval(f"lambda x: {source}", names), x)
    seed = rng.normal(size=np.shape(result))
    (first,) = pullback(seed)
    expected = first.copy()
    for array in (x, c, i, names["m"], first, np.asarray(result)):
        array[...] = 0
    names["l"].reverse()
    assert_same(pullback(seed)[0], expected)


def test_a_constant_that_is_reused_as_a_buffer():
    def f(x):
        c, loss = np.empty(2), 0.0
        for k in (1.0, 10.0):
            c[:] = k
            loss = loss + (c * x).sum()
        return loss

    for gradient in (dc.grad(f), dc.grad(f, mode="forward"), dc.jit(dc.grad(f))):
        assert gradient(np.ones(2)).tolist() == [11, 11]


@pytest.mark.parametrize("size", [3, 5000])
def test_results_never_alias(size):
    def f(x):
        y, flags, zeros = x * 2, x > 0, dnp.zeros(size)
        views = x, x[::-1], y, y, y[1:], np.broadcast_to(y, (2, size)), zeros, zeros[1:]
        return *views, np.zeros_like(x), np.isnan(flags), flags * np.uint8(1) < 300

    x = np.ones(size)
    compiled = dc.jit(f)
    results = [
        dc.vjp(f, x)[0],
        dc.jvp(f, (x,), (x,)),
        dc.vmap(f)(x[None]),
        compiled(x),
        compiled(x),
    ]
    results += [dc.grad(lambda a, b: np.sum(a + b), (0, 1))(x, x)]
    arrays = leaves(results)
    assert all(type(array) is np.ndarray and array.flags.writeable for array in arrays)
    for a, b in itertools.combinations([x, *arrays], 2):
        assert not np.shares_memory(a, b)
