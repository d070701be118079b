"""Long tapes and graphs need no recursion. ``make scaling`` shows that their time is linear."""

import pytest

from limits.capped import run_capped


def test_a_tape_of_a_million_operations():
    script = """
        def f(x):
            for _ in range(500_000):
                x = x * 1.000001 + 1e-9
            return x

        print(dc.grad(f)(1.0))
    """
    assert float(run_capped(script)) == pytest.approx(1.000001**500_000, rel=1e-9)


def test_a_graph_of_a_hundred_thousand_nodes():
    script = """
        def f(x):
            for _ in range(34_000):
                x = x * 1.00001 + 1e-9
            return x

        print(dc.jit(dc.value_and_grad(f))(1.0)[1])
    """
    assert float(run_capped(script, seconds=240)) == pytest.approx(1.00001**34_000, rel=1e-9)
