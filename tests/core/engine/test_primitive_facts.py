"""What each primitive declares about its axes, elements and zeros agrees with NumPy.

The sample calls are those of the conformance suite, so a primitive that is there is tested here.
"""

import itertools

import numpy as np
import pytest

from core.backend.support import primitives
from dualcast._compiler.kernel_ops import times
from dualcast._conformance.cases import structure as cases
from dualcast._conformance.reference import expected_of
from dualcast._control import holomorphic
from dualcast._engine.levels import evaluate
from dualcast._engine.ops import scalar
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.chain import Scalar, select
from dualcast._ir.axes import AxisMove
from dualcast._ir.primitive import Primitive
from dualcast._numpy.linalg.primitives import determinants, factors, fourier, spectra, systems

RNG = np.random.default_rng(0)


def numbers(*shape):
    return RNG.normal(size=shape)


def conformance_calls():
    groups = cases._views, cases._indexing, cases._folds, cases._axes, cases._products
    for call in itertools.chain(cases._each_primitive(np.dtype(float)), *[f() for f in groups]):
        args = [x.astype(float) if x.dtype.kind == "f" else x for x in call.host_args()]
        yield call.primitive, args, call.params


CALLS = [
    *conformance_calls(),
    (st.reshape, [numbers(4, 6, 1, 5)], {"shape": (4, 1, 2, 3, 5)}),
    (st.slice_, [numbers(3, 4, 5)], {"key": (1, range(4), range(1, 4))}),
    (st.update, [numbers(3, 4, 5), numbers(4, 2)], {"key": (1, range(4), range(1, 3))}),
    (scalar.sin, [numbers(3, 4)], {}),
    (scalar.subtract, [numbers(3, 1, 4), numbers(5, 1)], {}),
    (select, [numbers(4) > 0, numbers(3, 4), numbers()], {}),
]
ON_FLOATS = [call for call in CALLS if call[1] and call[1][0].dtype.kind == "f"]
MATRICES, REAL = numbers(3, 2, 4, 4), {"pairs": (False,)}
#: These have no reference of their own. On the host they call NumPy.
LIBRARY_CALLS = [
    (systems.solve, [MATRICES, numbers(3, 2, 4, 5)], {"pairs": (False, False)}),
    (systems.inv, [MATRICES], REAL),
    (determinants.slogdet, [MATRICES], REAL),
    (factors.qr, [MATRICES], {**REAL, "mode": "reduced"}),
    (spectra.svd, [MATRICES], {**REAL, "mode": "values"}),
    (fourier.rfft, [MATRICES], {**REAL, "axis": 2, "n": 4, "norm": "backward"}),
    (holomorphic._power, [numbers(3, 1), numbers(3, 1), numbers(4), numbers(4)], {}),
]


def each(calls, wanted=lambda primitive: True):
    chosen = [call for call in calls if wanted(call[0])]
    names = [call[0].name for call in chosen]
    return pytest.mark.parametrize(("primitive", "args", "params"), chosen, ids=names)


def in_numpy(primitive, args, params):
    if not primitive.on_backend:
        return evaluate(primitive, args, params)
    return [expected_of(primitive.name, args, params).value]


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-9, strict=True)


def shared_axes(primitive, args, params):
    result = in_numpy(primitive, args, params)[0]
    return primitive.shared_axes([x.shape for x in args], result.shape, params)


def test_every_primitive_has_a_sample():
    others = {x for x in primitives().values() if not isinstance(x, Scalar)}
    assert others <= {call[0] for call in CALLS}


def taken(x, axis, pieces, count):
    """Some of the ``count`` equal pieces of an axis."""
    if axis is None:
        return x
    return np.take(x, np.arange(x.shape[axis]).reshape(count, -1)[pieces].ravel(), axis)


def on_pieces(primitive, args, params, shared, outs, pieces, count):
    parts = [taken(x, axis, pieces, count) for x, axis in zip(args, shared.operands)]
    if type(primitive).moved is not Primitive.moved:
        pairs = (args[0], shared.operands[0]), (outs[0], shared.result)
        lengths = [a is not None and x.shape[a] // count * len(pieces) for x, a in pairs]
        params = primitive.moved(params, *[AxisMove(a, a, n) for (_, a), n in zip(pairs, lengths)])
    return in_numpy(primitive, parts, params)


@each(CALLS + LIBRARY_CALLS)
def test_positions_along_a_shared_axis_are_separate_and_alike(primitive, args, params):
    outs = in_numpy(primitive, args, params)
    for shared in shared_axes(primitive, args, params):
        places = [*zip(args, shared.operands), (outs[0], shared.result)]
        lengths = {x.shape[axis] for x, axis in places if axis is not None}
        assert len(lengths) == 1 or shared.proportional
        count = np.gcd.reduce([*lengths])
        backwards = np.arange(count)[::-1]
        halves = [half for half in (backwards[::2], backwards[1::2]) if len(half)]
        found = [on_pieces(primitive, args, params, shared, outs, half, count) for half in halves]
        if shared.result is None:
            partial = np.stack([out for (out,) in found])
            assert_close(in_numpy(primitive.combined_by, [partial], {"axes": (0,)})[0], outs[0])
            continue
        for half, parts in zip(halves, found):
            for part, out in zip(parts, outs, strict=True):
                assert_close(part, taken(out, shared.result, half, count))


@each(CALLS, lambda primitive: primitive.any_axis_order)
def test_a_shared_axis_can_be_moved_to_the_end(primitive, args, params):
    (out,) = in_numpy(primitive, args, params)

    def move(x, axis):
        return AxisMove(axis, *((None, 0) if axis is None else (x.ndim - 1, x.shape[axis])))

    def to_end(x, axis, shared):
        if axis is None:  # it is broadcast along the shared axis
            axis = shared.result - out.ndim
            x = np.array(x, ndmin=-axis)
        return np.moveaxis(x, axis, -1)

    for shared in shared_axes(primitive, args, params):
        if shared.proportional:
            continue
        operands = [to_end(x, axis, shared) for x, axis in zip(args, shared.operands)]
        moves = move(args[0], shared.operands[0]), move(out, shared.result)
        (found,) = in_numpy(primitive, operands, primitive.moved(params, *moves))
        assert_close(found, out if shared.result is None else np.moveaxis(out, shared.result, -1))


@each(CALLS, lambda primitive: primitive is not st.iota)
def test_batching_equals_a_loop(primitive, args, params):
    others = [x[..., ::-1] if x.ndim else x for x in args]
    for flags in list(itertools.product([False, True], repeat=len(args)))[1:]:
        second = [other if flag else x for x, other, flag in zip(args, others, flags)]
        stacks = [np.stack(pair) if flag else pair[0] for *pair, flag in zip(args, second, flags)]
        (found,), (is_batched,) = primitive.batch(stacks, flags, params)
        assert is_batched
        assert_close(found, np.stack([in_numpy(primitive, x, params)[0] for x in (args, second)]))


@each(CALLS, lambda primitive: primitive.is_view)
def test_a_view_reads_where_its_index_map_says(primitive, args, params):
    (x,), (out,) = args, in_numpy(primitive, args, params)
    index, flat = np.indices(out.shape), np.zeros(out.shape, int)
    for length, (axes, weights, offset) in zip(
        x.shape, primitive.index_map(x.shape, params), strict=True
    ):
        flat = flat * length + offset + sum(w * index[a] for a, w in zip(axes, weights))
    assert_close(x.ravel()[flat], out)


@each(ON_FLOATS, lambda primitive: primitive.copies_elements or primitive.adds_elements)
def test_elements_are_copied_or_added_once(primitive, args, params):
    data = args[: primitive.first_index]
    indices = args[len(data) :]
    assert all(index.dtype == np.int64 for index in indices)

    def flat(vector):
        parts = np.split(vector, np.cumsum([x.size for x in data])[:-1])
        operands = [part.reshape(x.shape) for part, x in zip(parts, data)]
        return in_numpy(primitive, [*operands, *indices], params)[0].ravel()

    size = sum(x.size for x in data)
    jacobian = np.stack([flat(unit) for unit in np.eye(size)], axis=1)
    assert np.isin(jacobian, [0, 1]).all()
    assert (jacobian.sum(axis=1 if primitive.copies_elements else 0) == 1).all()
    assert np.signbit(flat(np.full(size, -0.0))).all()


@each(CALLS, lambda primitive: primitive.allocates)
def test_a_new_array_shares_no_memory(primitive, args, params):
    (out,) = evaluate(primitive, args, params)
    assert not any(np.shares_memory(out, x) for x in args)


@each(ON_FLOATS, lambda primitive: not primitive.tests_selection_zeros)
def test_a_pullback_treats_the_two_zeros_alike(primitive, args, params):
    active = [x.dtype.kind == "f" for x in args]
    infinite = [np.full(x.shape, np.inf) if flag else x for x, flag in zip(args, active)]
    with np.errstate(all="ignore"):
        (out,), _, pullback = primitive.vjp(infinite, active, params)
        computed, unselected = (pullback([np.full(out.shape, zero)]) for zero in (0.0, -0.0))
    for a, b in itertools.compress(zip(computed, unselected), active):
        np.testing.assert_array_equal(a, b)


ZERO_RULES = [x for x in (*primitives().values(), times) if x.computed_if]


@pytest.mark.parametrize("primitive", ZERO_RULES, ids=str)
def test_computed_operands_give_no_selection_zero(primitive):
    samples = [0.0, -0.0, 1.0, -1.0, 1e-200, -1e-200, np.inf, -np.inf, np.nan]
    args = list(np.meshgrid(*[samples] * len(primitive.slopes)))
    if primitive is select:
        args[0] = args[0] > 0
    with np.errstate(all="ignore"):
        name, last = ("scale", args[1] + 0.0) if primitive is times else (primitive.name, args[-1])
        out = expected_of(name, [*args[:-1], last], {}).value

    def is_selection_zero(x):
        return (x == 0) & np.signbit(x)

    assert is_selection_zero(out).any()
    for positions in primitive.computed_if:
        computed = ~np.any([is_selection_zero(args[i]) for i in positions], axis=0)
        assert not is_selection_zero(out[computed]).any()
