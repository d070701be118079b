"""The interface and the analyses that the five loop primitives share."""

import itertools
import operator

import numpy as np
import pytest

import dualcast as dc
from core.compiler import graphs
from core.compiler.graphs import each, graph_of, loop
from core.compiler.workgroup import support
from dualcast._backend.registry import backend_of
from dualcast._compiler.kernel_ops import blocks, kernel_while
from dualcast._compiler.loops.row_blocks import scan_in_blocks
from dualcast._compiler.simplify.rewrite import simplify
from dualcast._control import derived
from dualcast._control.deferred_errors import Failure, require_none
from dualcast._control.loops.scan import bind_scan
from dualcast._engine.interpreter import interpret
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import add
from dualcast._engine.ops.higher_order import bounded, scan, while_
from dualcast._engine.ops.structure import slice_axis, sum_
from dualcast._ir.dead_code import without_dead_code
from dualcast._ir.graph import Graph
from dualcast._ir.loops import invariant_values, propagate

ZERO = np.float64(0)
#: The invariants ``k`` and ``unused``, then the first values of the carries ``a``, ``b``, ``dead``.
ARGS = [np.arange(4.0) + i for i in range(5)]
XS = np.arange(12.0).reshape(3, 4)


def step(k, unused, a, b, dead):
    """``a`` needs ``b``, which needs ``k``. Only ``dead`` reads itself and ``unused``."""
    return [add(a, b), add(b, k), add(add(dead, a), unused)]


def in_python(k, unused, a, b, dead):
    for _ in range(3):
        a, b, dead = a + b, b + k, dead + a + unused
    return a


def as_while(*args):
    return loop(
        lambda *xs: s.less(xs[-1], 3.0), lambda *xs: [*step(*xs[:-1]), xs[-1] + 1.0], *args, ZERO
    )


def as_scan(*args):
    *operands, xs = args
    body = graph_of(lambda *xs: [*step(*xs[:-1]), xs[-1] + 1.0], *operands, slice_axis(xs, 0, 0))
    return bind_scan(body, operands[:2], operands[2:], [xs], 3)


def kernel_while_graph():
    graph = graph_of(lambda *args: each(as_while, *args), *ARGS)
    return simplify(graph, backend_of([]).kernel_dtypes)


def blocks_graph():
    graph = graph_of(lambda k, *args: as_scan(k, *args), ZERO, *ARGS[1:], XS)
    whole = scan_in_blocks(only(scan, graph), 2)
    return Graph(graph.inputs, whole, graph.outputs)


def bounded_graph():
    graph = graph_of(as_while, *ARGS)
    return derived.pullback_graph(graph, (True,) * 5, (True, False, False, False))


def only(primitive, graph):
    (node,) = [node for node in graph.nodes if node.primitive is primitive]
    return node


def sizes(primitive, graph):
    node = only(primitive, graph)
    return [len(group) for group in primitive.groups(node.inputs, node.params)]


def first_output(graph):
    return without_dead_code(graph, graph.outputs[:1])


@pytest.fixture(autouse=True)
def _short_vectors(monkeypatch):
    monkeypatch.setattr("dualcast._compiler.loops.row_blocks._VECTOR", 2)


@pytest.mark.parametrize(
    ("primitive", "make", "before", "after"),
    [
        (while_, lambda: graph_of(as_while, *ARGS), [2, 4, 0], [1, 3, 0]),
        (kernel_while, kernel_while_graph, [2, 4, 0], [1, 3, 0]),
        (scan, lambda: graph_of(as_scan, *ARGS, XS), [2, 3, 1], [1, 2, 0]),
        (blocks, blocks_graph, [2, 0, 4], [1, 0, 2]),
        (bounded, bounded_graph, [8, 0, 0], [8, 0, 0]),  # it has no graph until it runs
    ],
    ids=["while", "kernel_while", "scan", "blocks", "bounded"],
)
def test_a_loop_keeps_only_the_operands_that_its_used_output_needs(primitive, make, before, after):
    graph = make()
    assert sizes(primitive, graph) == before
    assert sizes(primitive, first_output(graph)) == after
    node = only(primitive, first_output(graph))
    for name, inner in primitive.graphs(node.params).items():
        assert len(inner.inputs) == len(node.inputs)
        assert len(inner.outputs) == (1 if name == "test" else len(node.outputs))


def test_blocks_without_their_dead_operands_equal_python():
    params = only(blocks, first_output(blocks_graph())).params
    assert params["axes"] == (None, 0, 0, 0)
    k, (_, unused, a, b, dead) = np.float64(2), ARGS
    halves = [interpret(params["body"], [k, a[i : i + 2], b[i : i + 2]])[0] for i in (0, 2)]
    np.testing.assert_array_equal(np.concatenate(halves), in_python(k, unused, a, b, dead))


@pytest.mark.parametrize(
    ("function", "args"),
    [(as_while, ARGS), (as_scan, [*ARGS, XS]), (lambda *xs: each(as_while, *xs), ARGS)],
    ids=["while", "scan", "kernel_while"],
)
def test_a_loop_without_its_dead_carries_equals_python(function, args):
    expected = in_python(*ARGS)
    (interpreted,) = interpret(first_output(graph_of(function, *args)), args)
    (compiled,) = graphs.run(lambda *xs: function(*xs)[:1], *args)
    np.testing.assert_array_equal(interpreted, expected)
    np.testing.assert_array_equal(compiled, expected)


def test_a_carry_that_only_a_check_reads_is_live():
    def body(x, count):
        require_none(s.less(20.0, sum_(x, axes=(0,))), Failure(dc.ShapeError, "too large", "stop"))
        return [add(x, x), count + 1.0]

    def counted(x):
        return loop(lambda x, count: s.less(count, 4.0), body, x, ZERO)[1:]

    assert graphs.run(counted, np.ones(2)) == [4.0]
    with pytest.raises(dc.ShapeError, match="too large"):
        graphs.run(counted, np.ones(3))


def test_a_loop_whose_only_device_operand_is_dead_still_feeds_a_kernel():
    def function(x):
        _, count = loop(lambda _, n: s.less(n, 3.0), lambda y, n: [y + 1.0, n + 1.0], x, ZERO)
        return [x * count, count]

    support.assert_same(support.opencl(), function, np.arange(5.0))


@pytest.mark.parametrize("join", [operator.or_, operator.and_])
def test_propagated_flags_are_those_joined_over_all_trips(join):
    def through_body(flags):
        k, a, b, c, x = flags
        return [b, c, join(k, x), a]

    for operands in itertools.product([False, True], repeat=5):
        trips = [operands]
        for _ in range(4):
            trips.append((operands[0], *through_body(trips[-1])[:3], operands[-1]))
        inputs = tuple(map(any if join is operator.or_ else all, zip(*trips)))
        assert propagate(operands, range(1, 4), through_body, join) == (
            inputs,
            (*inputs[1:4], inputs[1]),
        )


def test_invariant_values_are_those_that_no_carry_changes():
    body = graph_of(lambda k, c: [k * k, s.exp(k) + 1.0, s.exp(k) + c], ZERO, ZERO)
    runs = [interpret(body, [np.float64(2), np.float64(c)]) for c in (3, 5)]
    found = invariant_values(body, body.inputs[:1])
    assert [out in found for out in body.outputs] == [a == b for a, b in zip(*runs)]
    movable = invariant_values(body, body.inputs[:1], lambda node: node.primitive is not s.exp)
    assert [out in movable for out in body.outputs] == [True, False, False]
