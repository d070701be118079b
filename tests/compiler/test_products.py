"""Native matrix products, against NumPy in float64."""

import platform

import llvmlite.binding as llvm
import numpy as np
import pytest

from dualcast_numpy._native import jit, products
from dualcast_numpy._native.builder import module
from dualcast_numpy._native.team import team

TARGETS = {"host": jit.host()}
if platform.machine().lower() in ("x86_64", "amd64"):
    TARGETS["sse2"] = jit.Target("x86-64", "", 8, False)
    if "+avx2" in jit.host().features.split(","):
        TARGETS["avx2"] = jit.Target("haswell", "", 8, False)
each_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
GUARD = 256


def lowered(a, b, target, steady):
    strides = [[stride // x.itemsize for stride in x.strides] for x in (a, b)]
    shape = (*a.shape[:-1], b.shape[-1])
    return products.lower(a.dtype, shape, a.shape[-1], *strides, target, steady)


def guarded(size):
    """Aligned bytes that read as NaN, and the two bands around them."""
    memory = np.full(size + 2 * GUARD + 64, 255, np.uint8)
    start = GUARD + -memory.ctypes.data % 64
    return memory[start : start + size], [memory[:start], memory[start + size :]]


def launch(tasks, buffers, target, threads):
    for task, code in zip(tasks, jit.load([task.function for task in tasks], target)):
        table = np.array([code.address, task.tiles, 0, *task.numbers], np.int64)
        assert (
            team().run((table, team().crew(threads - 1), *(buffers[i] for i in task.buffers))) == 0
        )


def multiply(a, b, target=TARGETS["host"], steady=None, threads=1):
    plan, shape = lowered(a, b, target, steady), (*a.shape[:-1], b.shape[-1])
    written, bands = zip(*map(guarded, [int(np.prod(shape)) * a.itemsize, *plan.temporaries]))
    only_steady = [x if i == steady else None for i, x in enumerate((a, b))]
    launch(plan.prepare, [*only_steady, None, *written[1:]], target, threads)
    kept = [written[1 + i].tobytes() for i in plan.kept]
    launch(plan.run, [a, b, *written], target, threads)
    assert kept == [written[1 + i].tobytes() for i in plan.kept]
    assert all((band == 255).all() for pair in bands for band in pair)
    return written[0].view(a.dtype).reshape(shape)


def check(a, b, *options):
    wide_a, wide_b = a.astype(np.float64), b.astype(np.float64)
    error = np.abs(multiply(a, b, *options) - wide_a @ wide_b)
    bound = 16 * np.finfo(a.dtype).eps * (np.abs(wide_a) @ np.abs(wide_b))
    assert (error <= bound).all(), (a.shape, a.strides, b.shape, b.strides, options)


def operand(rng, shape, dtype):
    """Random numbers in a random layout, with NaN in every gap."""
    plain = rng.random() < 0.7
    steps = [1 if plain else rng.choice([1, 1, -1, 2]) for _ in shape]
    odds = [0.3] * (len(shape) - 2) + [0 if plain else 0.1] * 2
    sizes = [1 if rng.random() < p else n for n, p in zip(shape, odds)]
    order = list(range(len(shape)))
    if rng.random() < 0.5:
        order[-2:] = order[:-3:-1]
    if not plain:
        rng.shuffle(order)
    margin = int(rng.random() < 0.5)
    room = [sizes[i] * abs(steps[i]) + margin for i in order]
    memory, _ = guarded(int(np.prod(room)) * np.dtype(dtype).itemsize + 1)
    memory = memory[:-1] if plain else memory[1:]
    x = memory.view(dtype).reshape(room).transpose(np.argsort(order))
    x = x[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, sizes))]
    x[...] = rng.standard_normal(sizes)
    return np.broadcast_to(x, shape)


@each_target
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_random_shapes_and_strides(target, dtype):
    rng = np.random.default_rng(np.dtype(dtype).itemsize)
    for _ in range(60):
        m, k, n = (int(rng.integers(1, rng.choice([2, 8, 40, 300, 1200]))) for _ in range(3))
        lead = rng.integers(1, 4, rng.integers(4) if m * k * n < 1e5 else 0).tolist()
        a, b = operand(rng, (*lead, m, k), dtype), operand(rng, (*lead, k, n), dtype)
        check(a, b, target, [None, None, 0, 1][rng.integers(4)])


def test_the_arm_target_builds():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine()
    target, x = jit.Target("generic", "+neon", 8, False), np.empty((600, 600), np.float32)
    long = np.empty(10**5)
    pairs = [(x, x), (x.T, x.T), (x, x[:, ::2]), (x[:3], x.T), (long[None], long[:, None])]
    plans = [lowered(a, b, target, steady) for a, b in pairs for steady in (None, 1)]
    functions = {task.function for plan in plans for task in plan.prepare + plan.run}
    text = module({f"kernel{i}": function for i, function in enumerate(functions)})
    assert jit.object_code(text, machine)[18] == 183  # the machine's number in an ELF header
