"""The primitive ``put``: its derivatives, its batching rule and its decomposition."""

import numpy as np
import pytest

import dualcast as dc
from dualcast._base.types import type_of
from dualcast._engine.boundary import as_result, lower
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.chain import Scalar
from dualcast._engine.ops.decompositions.data_movement import put_by_selection
from dualcast._engine.stage import trace_closed

RNG = np.random.default_rng(0)
SHAPE = (5, 4, 2)
INDICES = {
    "scalar": [np.int64(3)],
    "clamped": [np.array([9, 4, -2, 0])],
    "few": [np.array([[1], [1], [2]]), np.array([3, 3])],
    "pairwise": [RNG.integers(5, size=20)],
    "sorted": [RNG.integers(5, size=(7, 1)), RNG.integers(4, size=(7, 6))],
}
each = pytest.mark.parametrize("indices", INDICES.values(), ids=INDICES)


def put(x, part, *indices):
    return as_result(st.put(*map(lower, (x, part, *indices)), unique=False), fresh=True)


def by_loop(x, part, *indices):
    result, places = x.copy(), np.broadcast_arrays(*indices)
    for turn in np.ndindex(places[0].shape):
        result[tuple(np.clip(p[turn], 0, n - 1) for p, n in zip(places, x.shape))] = part[turn]
    return result


def operands(indices, *lead):
    shape = np.broadcast(*indices).shape + SHAPE[len(indices) :]
    return RNG.normal(size=(*lead, *SHAPE)), RNG.normal(size=(*lead, *shape))


@each
@pytest.mark.parametrize("wrap", [lambda f: f, dc.jit], ids=["eager", "jit"])
def test_only_the_last_write_has_a_derivative(indices, wrap):
    x, part = operands(indices)
    np.testing.assert_array_equal(wrap(put)(x, part, *indices), by_loop(x, part, *indices))
    dc.testing.check_grads(wrap(lambda x, part: put(x, part, *indices) ** 2), (x, part))


@each
def test_a_gradient_under_vmap_has_its_own_winners(indices):
    def loss(part, x, *indices):
        return np.sum(put(x, part, *indices) ** 2)

    xs, parts = operands(indices, 2)
    stacks = [np.stack([index, index // 2]) for index in indices]
    expected = [dc.grad(loss)(*each) for each in zip(parts, xs, *stacks)]
    np.testing.assert_allclose(dc.vmap(dc.grad(loss))(parts, xs, *stacks), expected)


def test_an_overwritten_write_hides_an_infinite_slope():
    def f(v):
        return np.sum(put(np.zeros(2), np.sqrt(v), np.array([1, 1])))

    assert dc.grad(f)(np.array([0.0, 4.0])).tolist() == [0, 0.25]


def test_the_tape_keeps_its_own_indices():
    def f(v):
        places = np.array([0, 1])
        out = put(np.zeros(3), v, places)
        places[:] = 2
        return out @ np.array([1.0, 2.0, 3.0])

    assert dc.grad(f)(np.ones(2)).tolist() == [1, 2]


@each
def test_complex_values(indices):
    x, part = (a + 1j * b for a, b in zip(operands(indices), operands(indices)))
    np.testing.assert_array_equal(dc.jit(put)(x, part, *indices), by_loop(x, part, *indices))


@each
def test_a_sparse_jacobian_has_just_the_copied_entries(indices):
    x, part = operands(indices)
    found = dc.sparse_jacobian(lambda part: put(x, part, *indices).ravel())(part)
    units = np.eye(part.size).reshape(-1, *part.shape)
    expected = np.stack([by_loop(0 * x, unit, *indices).ravel() for unit in units], axis=1)
    np.testing.assert_array_equal(found.toarray(), expected)
    assert found.nnz == expected.sum()


@each
def test_the_transpose_reads_and_then_writes_the_array_once(indices):
    shape, part = (500, 400, 2), np.broadcast(*indices).shape + (400, 2)[len(indices) - 1 :]
    types = [type_of(np.empty(shape)), type_of(np.empty(part))]
    graph = trace_closed(
        lambda ct, *indices: st.put.transposed(ct, types, indices, {"unique": False}),
        [types[0], *map(type_of, indices)],
    )
    large = [n for n in graph.nodes if any(type_of(x).size >= 1e5 for x in n.inputs + n.outputs)]
    assert [node.primitive for node in large] == [st.gather, st.put]


@pytest.mark.parametrize("name", ["scalar", "clamped", "few"])
def test_a_few_writes_decompose_into_elementwise_work(name):
    types = [*map(type_of, (*operands(INDICES[name]), *INDICES[name]))]
    graph = trace_closed(lambda *args: [put_by_selection(*args, unique=False)], types)
    others = {node.primitive for node in graph.nodes if not isinstance(node.primitive, Scalar)}
    assert others <= {st.iota, st.gather, st.reshape}
