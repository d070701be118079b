"""The CPU backend where llvmlite is missing, old or broken, and where timers are coarse."""

import pytest

from robustness.programs import python

SLOPES = """
    import warnings
    @dc.elementwise
    def halved(x):
        while x > 1:
            x /= 2
        return x * x
    total = lambda x: dc.scan(lambda s, v: (s + v, None), 0.0, halved(x))[0]
    with warnings.catch_warnings(record=True, action="always") as warned:
        try:
            for mode in ("reverse", "forward"):
                print(dc.jit(dc.grad(total, mode=mode))(np.array([0.5, 3.0])).tolist())
        except dc.BackendError as error:
            print(error.cause, error.fix)
    print([(w.category.__name__, "pip install llvmlite" in str(w.message)) for w in warned])
"""
NO_LLVMLITE = "    import sys; sys.modules['llvmlite'] = None\n"


def test_without_llvmlite_results_are_right_and_one_warning_says_what_to_install():
    assert python(NO_LLVMLITE + SLOPES) == "[1.0, 0.375]\n" * 2 + "[('PerformanceWarning', True)]\n"


def test_without_llvmlite_the_backend_conforms():
    script = "    from dualcast.__main__ import main; main(['check', 'numpy'])"
    assert " 0 failed, 0 skipped" in python(NO_LLVMLITE + script)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("import llvmlite.binding as b; b.llvm_version_info = (15, 0, 7)", "0.45 or later"),
        ("import sys; sys.modules['llvmlite.binding'] = None", "reinstall it"),
    ],
)
def test_an_llvmlite_that_cannot_be_used_is_named(damage, message):
    assert message in python(f"    {damage}\n{SLOPES}")


def test_a_helper_wakes_its_caller():
    """With no timer at all, a caller that nobody woke would sleep for ever."""
    script = """
        from concurrent.futures import ThreadPoolExecutor
        from dualcast_numpy import _threads
        from dualcast_numpy._native import runtime
        _threads.count, runtime._SPINS, runtime._POLL_MICROSECONDS = lambda: 3, 1, -1

        @dc.elementwise
        def count_down(x):
            while x >= 1:
                x -= 1
            return x

        def is_right(slow):
            x = np.full(1 << 17, 0.5)
            x[slow * 1000] += 10**6
            return (count_down(x) == 0.5).all()

        with ThreadPoolExecutor(3) as callers:
            print(all(callers.map(is_right, range(128))))
    """
    assert python(script) == "True\n"
