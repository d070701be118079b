"""What an untraceable function gives is checked against the types that its graph expects."""

import numpy as np
import pytest

import dualcast as dc


def opaque(function):
    declared = dc.custom_jvp(lambda x: function(np.asarray(x)))
    declared.defjvp(lambda primals, tangents: pytest.fail("nothing is differentiated"))
    return dc.jit(declared)


@pytest.mark.parametrize("zero", [0, False])
def test_a_float_is_not_cut_to_the_type_of_an_earlier_result(zero):
    excess = opaque(lambda x: max(zero, x.sum() - 10))
    assert excess(np.ones(3)) == 0
    with pytest.raises(dc.DTypeError, match="one dtype on every path"):
        excess(np.full(3, 4.5))


def test_a_whole_number_may_stand_for_a_float():
    excess = opaque(lambda x: min(10, x.sum()))
    assert [excess(np.full(3, x)) for x in (0.5, 4.5)] == [1.5, 10]


@pytest.mark.parametrize("count", [1, 3])
def test_the_number_of_results_may_not_change(count):
    parts = opaque(lambda x: (x,) * (count if x[0] > 5 else 2))
    parts(np.ones(3))
    with pytest.raises(dc.ShapeError, match="gave results of shapes"):
        parts(np.full(3, 6.0))
