"""The facts that steps give about themselves, and the targets that must know every kind."""

import typing

import numpy as np
import pytest

from dualcast._compiler.workgroup.launch_sequence import LaunchSequence
from dualcast._compiler.workgroup.leaf_recipes import LeafRecipes
from dualcast._compiler.workgroup.single_kernel import _SingleKernel
from dualcast._compiler.workgroup.zero_signs import SignClearing
from dualcast._ir import routine
from dualcast._ir.routine import Address, Cursor, Loop, Product
from dualcast.extend import ArrayType, Var
from dualcast_numpy._native.inlining import _Inliner
from dualcast_numpy._native.lowering import Lowering
from dualcast_numpy._native.script import _ControlInstruction

LEAF_TARGETS = [Lowering, LeafRecipes, SignClearing]
CONTROL_TARGETS = [_ControlInstruction, _Inliner, _SingleKernel, LaunchSequence, SignClearing]


class MethodName:
    """A visitor that gives the name of the method that was called."""

    def __getattr__(self, name):
        return lambda step: name


@pytest.mark.parametrize("kind", typing.get_args(routine.Leaf | routine.Control))
def test_every_target_has_a_method_for_the_kind(kind):
    method = kind(*[None] * len(kind._fields))._accept(MethodName())
    assert method == kind.__name__.lower(), "the CPU's backend finds the method by this name"
    targets = LEAF_TARGETS if issubclass(kind, routine.Leaf) else CONTROL_TARGETS
    assert [target for target in targets if not hasattr(target, method)] == []


def test_the_analyses_follow_nested_cursors_and_the_last_trip():
    xs, w, ys, block, row, x, spare = (Var(ArrayType((), np.dtype("f"))) for _ in range(7))

    def product(out):
        return Product((2, 3), 4, Address(x), (4, 1), Address(w), (3, 1), Address(out))

    usual, last = product(row), product(spare)
    inner = Loop(5, (Cursor(row, Address(block), 6),), (usual,))
    cursors = Cursor(block, Address(ys), 30), Cursor(x, Address(xs), 8)
    steps = (Loop(3, cursors, (inner,), parallel=True, last=(last,)),)
    assert list(routine.leaves(steps)) == [usual, last]
    assert list(routine.arrays_used(steps)) == [ys, xs, w, spare]
    assert routine.arrays_written(steps) == {row, block, ys, spare}
    assert list(routine.leaf_costs(steps)) == [(usual, 2 * 3 * 4, 3 * 5)]
