"""Runs a program on dualcast and on the oracle, and compares all that a user could see."""

import contextlib
import importlib
import random
import warnings
from unittest import mock

import numpy as np

import dualcast as dc
from differential import plain
from differential.slopes import assert_apart
from dualcast.extend import portable
from dualcast_numpy._native import jit

#: The sizes from which the compiler does something else, and values that small arrays reach.
THRESHOLDS = {
    "dualcast._compiler.loops.row_blocks._WORTH_A_BLOCK": [1],
    "dualcast._compiler.loops.row_blocks._CACHED_BYTES": [64, 1 << 18],
    "dualcast._compiler.loops.row_blocks._VECTOR": [2, 16],
    "dualcast._compiler.runtime.device_scans._WORTH_A_BLOCK": [1],
    "dualcast._compiler.fusion.multipass._LARGE_BYTES": [32, 200],
    "dualcast._compiler.fusion.multipass._BLOCK_BYTES": [16, 100],
    "dualcast._compiler.fusion.multipass._PAGE_BYTES": [16],
    "dualcast._compiler.matmul.tile_matmul._BLOCK_BYTES": [30, 100, 1000],
    "dualcast._compiler.matmul.tile_matmul._TILE_OVER_RESULT": [1],
    "dualcast._compiler.matmul.merge_batches._SMALL_MATRIX": [0],
    "dualcast._compiler.matmul.as_elementwise._SHORTEST_RUN": [2],
    "dualcast._compiler.matmul.as_elementwise._SHORTEST_SUM": [2],
    "dualcast._compiler.matmul.as_elementwise._FEW_USES": [0, 100],
    "dualcast._compiler.matmul.as_elementwise._FEW_TERMS": [2, 12],
    "dualcast._compiler.fusion.layout._LARGE": [2, 2, 1 << 14],
    "dualcast._compiler.fusion.layout._SHORT": [1, 2, 3],
    "dualcast._compiler.fusion.layout._TRANSPOSING": [0],
    "dualcast._compiler.fusion.layout._FAR_APART": [-1],
    "dualcast._compiler.fusion.layout._MARGIN": [0],
    "dualcast._compiler.fusion.stencils._SHORTEST_INTERIOR": [1],
    "dualcast._compiler.fusion.stencils._WORTH_A_BORDER": [0],
    "dualcast._compiler.loops.hoisting._FEWEST_STEPS": [2, 32],
    "dualcast._compiler.nests.sparse_writes._FEWEST_COPIES": [1, 8],
    "dualcast._compiler.nests.sparse_writes._SPARSE": [2, 8],
    "dualcast._compiler.nests.marking._MOST_NARROW_TERMS": [2, 256],
    "dualcast._control.loops.checkpoints.block_length": [
        lambda length, *sizes: 2 if length > 3 else None,
        lambda length, *sizes: None,
    ],
    "dualcast_numpy._native.nests.escapes._FIRST_BYTES": [0],
    "dualcast_numpy._native.nests.function._WORTH_POLLING": [1, 1000],
    "dualcast._control.kernels._WORTH_FUSING": [0],
    "dualcast._transforms.arguments._WORTH_A_KERNEL": [0, 1 << 17],
    "dualcast_numpy._native.tiling._WORTH_PEELING": [0, 1 << 15],
    "dualcast_numpy._native.inlining._FEWEST_TRIPS": [1, 1 << 12],
    "dualcast_numpy._native.launch._WORTH_A_THREAD": [1, 1 << 21],
    "dualcast_numpy._threads.cores": [lambda: 2, lambda: 3],
    "dualcast_numpy._pool.SMALLEST_BYTES": [64, 1 << 16],
}
LAYOUTS = [
    lambda x: x,
    lambda x: x,
    np.asfortranarray,
    lambda x: x[::-1].copy()[::-1],
    lambda x: np.repeat(x, 2, -1)[..., ::2],
]
#: By the order of the derivative: the step of the differences, and the error that they allow.
STEPS, TOLERANCES = [1e-6, 1e-6, 1e-4], [1e-10, 2e-7, 5e-5]
NARROW_TOLERANCE = 5e-4


class Fault(AssertionError):
    pass


def repro(program, device):
    """A script that runs the program. It needs the folder ``tests`` on its path."""
    return (
        f"# seed {program.seed} on {device}{', with low thresholds' * program.seems_large}\n"
        f"{program.header}{program.text}\n"
        f"model.to({device!r})\ndc.seed(0)\n"
        f"print(dc.extend.portable(f)(*dc.to_device(arguments(0), {device!r})))\n"
    )


def judge(program, device="numpy"):
    """Raises a :class:`Fault`, or says how the program fared.

    That is "right", "refused: ...", or "unsure" if differences fail at every point that is tried.
    """
    with np.errstate(all="ignore"), warnings.catch_warnings(), thresholds(program):
        warnings.simplefilter("ignore", dc.PerformanceWarning)
        try:
            for first in range(0, 3 * program.calls, program.calls):
                if agrees(program, device, range(first, first + program.calls)):
                    return "right"
        except Exception as error:
            if limit := stated_limit(error, program):
                return f"refused: {limit}"
            raise Fault(f"{type(error).__name__}: {error}\n\n{repro(program, device)}") from error
    return "unsure"


def stated_limit(error, program):
    """The limit in the manual that an error stands for. Any other error is a fault."""
    if isinstance(error, dc.TracingError) and "memory layout" in str(error):
        return "a view that depends on the layout"
    if isinstance(error, dc.StateError) and "vmap" in str(error) and program.writes_in_lanes:
        return "a write that differs between lanes"
    return None


@contextlib.contextmanager
def thresholds(program, optimised_every=10):
    rng = random.Random(program.seed)
    with contextlib.ExitStack() as stack:
        for path, values in THRESHOLDS.items() if program.seems_large else ():
            module, name = path.rsplit(".", 1)
            stack.enter_context(
                mock.patch.object(importlib.import_module(module), name, rng.choice(values))
            )
        if program.seed % optimised_every:  # LLVM's optimiser would take half of all the time
            stack.enter_context(mock.patch.object(jit, "_EFFORT", 0))
        yield


def agrees(program, device, calls):
    """Raises if the two differ. False if the oracle is at a kink, or too steep a place, to say."""
    found = on_dualcast(program, device, calls)
    wide, step = program.text.replace("float32", "float64"), STEPS[program.order]
    expected = on_numpy(wide, calls, step)
    typed = on_numpy(program.text, calls[:1], step) if program.is_narrow else expected
    for name, value in typed.items():
        types = [(x.shape, x.dtype) for x in (found[name], value)]
        assert types[0] == types[1], f"{name} is {types[0]}, not {types[1]}"
    assert found.keys() == expected.keys()
    tolerance = NARROW_TOLERANCE if program.is_narrow else TOLERANCES[program.order]
    for name, value in expected.items():
        if not (error := distance(found[name], value)) <= tolerance:
            others = on_numpy(wide, calls, step / 3), on_numpy(wide, calls, step, skew=0.1)
            if any(distance(other[name], value) > error / 50 for other in others):
                return False
            raise AssertionError(f"{name} is\n{found[name]}\nand not\n{value}")
    return True


def distance(found, expected):
    return np.abs(found * 1.0 - expected * 1.0).max() / (1 + np.abs(expected * 1.0).max())


def seen(call, results, model, draws):
    """Copies of what a call leaves behind, by name."""
    values = {f"result {i}": result for i, result in enumerate(results)}
    values |= {f"cell {name}": getattr(model, name).value for name in "pst"}
    values["the number of draws"] = np.int64(draws[1])
    return {f"{name} of call {call}": value for name, value in values.items()}


def on_numpy(text, calls, step, skew=0.0):
    names, found = plain.namespace(step, skew), {}
    exec(text, names)
    for call in calls:
        results = names["f"](*names["arguments"](call))
        found |= seen(call, results, names["model"], names["dc"].random.state.value)
    return found


def on_dualcast(program, device, calls):
    names, found, rng = {}, {}, random.Random(program.seed)
    exec(program.header + program.text, names)
    f, model, layout = names["f"], names["model"].to(device), rng.choice(LAYOUTS)
    if device != "numpy" and not program.transforms[-1].startswith("dc."):
        f = portable(f)  # it does arithmetic outside of any transform
    dc.seed(0)
    for call in calls:
        given = names["arguments"](call)
        args = dc.to_device(given, device)
        if device == "numpy":
            args = [layout(x) if x.ndim else x for x in args]
        results = f(*args)
        assert all(map(np.array_equal, dc.to_numpy(args), given)), "an argument has changed"
        after = seen(call, results, model, dc.random.state.value)
        found |= dc.to_numpy(after)
        if device == "numpy":
            assert all(isinstance(x, np.ndarray | np.generic) for x in after.values())
            if set(program.transforms) != {"dc.checkpoint({})"}:  # which alone is a plain call
                assert_apart(after.values(), args)
            for x in (*results, *args):  # nothing may depend on these any longer
                if isinstance(x, np.ndarray) and x.flags.writeable:
                    x[...] = 77
    return found
