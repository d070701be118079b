"""Notes which of the compiler's passes for loops do anything to a program."""

import contextlib
import pkgutil
from unittest import mock

_CORE, _NATIVE = "dualcast._compiler", "dualcast_numpy._native"


def _called(*args, **options):
    return True


def _found(result, *args, **options):
    return result is not None and result is not False and result != []


#: For each pass, a function of the compiler, and a test of its result and arguments.
PASSES = {
    "tape": (f"{_CORE}.nests.marking.with_tapes", lambda new, old: new is not old),
    "sweep": (f"{_CORE}.nests.sweeps._sweep", _called),
    "predicated": ("dualcast._control.branches._shared_origins", lambda found, *_: bool(found)),
    "rows dropped": (f"{_CORE}.nests.outlining.without_unread_rows", lambda new, old: new != old),
    "sparse sum": (f"{_CORE}.nests.sparse_writes._Editor.merged", _found),
    "sum into a branch": (f"{_CORE}.nests.sparse_writes._Editor.has_sparse_side", _found),
    "update in place": (f"{_CORE}.nests.sparse_writes._Editor.would_copy", _found),
    "partial sort": (f"{_CORE}.nests.outlining.with_partial_sorts", lambda new, old, _: new != old),
    "counter": (f"{_CORE}.nests.counters._progression", _found),
    "check decided": (f"{_CORE}.nests.intervals.Intervals.simpler", lambda x, *_: x is not None),
    "zero flags": (f"{_CORE}.nests.zero_flags.ZeroFlags.result", _called),
    "segment": (f"{_CORE}.nests.scheduling._segment", _called),
    "swap": (f"{_CORE}.nests.ownership.Temporaries.swap", _called),
    "insertion sort": (f"{_CORE}.nests.sequential._insertion_sort", _called),
    "merge sort": (f"{_CORE}.nests.sequential._merge_sort", _called),
    "small system": (f"{_CORE}.nests.linalg.lowered", _called),
    "argmax": (f"{_CORE}.nests.marking._by_reductions", _called),
    "stencil": (f"{_CORE}.fusion.stencils._Splitter.in_cells", _found),
    "functions ahead": (f"{_CORE}.loops.hoisting.with_functions_hoisted", lambda a, b: a is not b),
    "checkpoints": ("dualcast._control.loops.checkpoints.in_blocks", _called),
    "tape grown": (f"{_NATIVE}.nests.escapes._Call._grow", _called),
    "library call": (f"{_NATIVE}.nests.escapes._array", _called),
}


@contextlib.contextmanager
def watched():
    """Gives a set, which gains the name of each pass that fires."""
    fired = set()

    def noting(name, function, test):
        def noted(*args, **options):
            result = function(*args, **options)
            fired.update([name] if test(result, *args, **options) else [])
            return result

        return noted

    with contextlib.ExitStack() as stack:
        for name, (path, test) in PASSES.items():
            stack.enter_context(mock.patch(path, noting(name, pkgutil.resolve_name(path), test)))
        yield fired
