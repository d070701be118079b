"""Native matrix products, against NumPy in float64."""

import ctypes
import mmap
import os
import platform

import numpy as np
import pytest

from dualcast.extend import ArrayType, Var, routine
from dualcast_numpy._native import jit, products
from dualcast_numpy._native.builder import module
from dualcast_numpy._native.driver import Opcode
from dualcast_numpy._native.thread_team import new_scratch, team

TARGETS = {"host": jit.host()}
if platform.machine().lower() in ("x86_64", "amd64"):
    TARGETS["sse2"] = jit.CpuTarget("x86-64", "", 8, False)
    if "+avx2" in jit.host().features.split(","):
        TARGETS["avx2"] = jit.CpuTarget("haswell", "", 8, False)
each_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
GUARD = 256


def product_of(a, b):
    a_strides, b_strides = ([stride // x.itemsize for stride in x.strides] for x in (a, b))
    shape = (*a.shape[:-1], b.shape[-1])
    at = [routine.Address(Var(ArrayType(s, a.dtype))) for s in (a.shape, b.shape, shape)]
    return routine.Product(shape, a.shape[-1], at[0], a_strides, at[1], b_strides, at[2])


def lowered(a, b, target, steady):
    return products.lower(product_of(a, b), target, steady)


def written_by(tasks):
    """The bytes of each array that the tasks write, which is the last buffer of each."""
    outputs = [task.buffers[-1] for task in tasks]
    return {at: int(np.prod(at.array.shape)) * at.array.dtype.itemsize for at in outputs}


def guarded(size):
    """Aligned bytes that read as NaN, and the two bands around them."""
    memory = np.full(size + 2 * GUARD + 64, 255, np.uint8)
    start = GUARD + -memory.ctypes.data % 64
    return memory[start : start + size], [memory[:start], memory[start + size :]]


def launch(tasks, buffers, target, threads):
    for task, code in zip(tasks, jit.load([task.function for task in tasks], target)):
        count, table = len(task.buffers), (code.address, task.tiles, threads, *task.numbers)
        call = [Opcode.CALL, count, count, *(word for i in range(count) for word in (i, 0)), *table]
        script = np.array([count, 2 * count, False, len(call) + 1, *call, 2, Opcode.END], np.int64)
        arrays = [buffers[at] for at in task.buffers]
        assert team().run((script, team().crew(threads - 1), new_scratch(), *arrays)) == 0


def multiply(a, b, target=TARGETS["host"], steady=None, threads=1):
    step = product_of(a, b)
    prepare, run = products.lower(step, target, steady)
    memory = {at: guarded(size) for at, size in written_by(prepare + run).items()}
    written, operands = {at: pair[0] for at, pair in memory.items()}, [(step.a, a), (step.b, b)]
    only_steady = {} if steady is None else dict([operands[steady]])
    launch(prepare, written | only_steady, target, threads)
    kept = {at: written[at].tobytes() for at in written_by(prepare)}
    launch(run, written | dict(operands), target, threads)
    assert kept == {at: written[at].tobytes() for at in kept}
    assert all((band == 255).all() for _, bands in memory.values() for band in bands)
    return written[step.out].view(a.dtype).reshape(step.shape)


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
    for _ in range(40):
        m, k, n = (int(rng.integers(1, rng.choice([2, 8, 40, 300, 1200]))) for _ in range(3))
        lead = rng.integers(1, 4, rng.integers(4) if m * k * n < 1e5 else 0).tolist()
        a, b = operand(rng, (*lead, m, k), dtype), operand(rng, (*lead, k, n), dtype)
        check(a, b, target, [None, None, 0, 1][rng.integers(4)])


def matrix(rng, shape, order, dtype=np.float32):
    return np.asarray(rng.standard_normal(shape, dtype), order=order)


#: m, k, n, the orders of a and b, and the steady operand. Each takes another path through the code.
LARGE = [
    (1100, 300, 290, "CC", None),
    (203, 1030, 270, "FF", None),
    (300, 600, 70, "FC", 1),
    (30, 1100, 301, "CF", 1),
    (301, 1100, 5, "CC", 0),
    (3, 2100, 4200, "CC", None),
    (1030, 700, 3, "FC", None),
    (5, 50_001, 27, "CF", None),
    (27, 5, 20_001, "CC", None),
    (701, 5000, 1, "CC", None),
    (9, 70_001, 10, "FC", 1),
]


@each_target
@pytest.mark.parametrize(("m", "k", "n", "orders", "steady"), LARGE)
def test_large_products_on_any_number_of_threads(target, m, k, n, orders, steady):
    rng = np.random.default_rng(m)
    a, b = matrix(rng, (m, k), orders[0]), matrix(rng, (k, n), orders[1])
    check(a, b, target, steady)
    assert lowered(a, b, target, steady).run[0].tiles > 1
    assert len({multiply(a, b, target, steady, threads).tobytes() for threads in (1, 2, 5)}) == 1


@pytest.mark.parametrize("steady", [None, 0, 1])
def test_large_batches(steady):
    rng = np.random.default_rng(0)
    a, b = matrix(rng, (3, 1, 4000, 3, 4), "C"), matrix(rng, (1, 2, 4000, 4, 17), "C")
    a, b = (np.broadcast_to(x, (3, 2, *x.shape[2:])) for x in (a, b))
    check(a, b, TARGETS["host"], steady, 2)


def between_dead_pages(x, at_end):
    """A copy that touches memory which cannot be read, at its end or at its start."""
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, (x.nbytes // page + 3) * page), np.uint8)
    for edge in (memory, memory[-page:]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(edge.ctypes.data), page, 0) == 0
    start = memory.size - page - x.nbytes if at_end else page
    copy = np.ndarray(x.shape, x.dtype, memory, start, x.strides)
    copy[...] = x
    return copy


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
@each_target
def test_nothing_is_read_outside_the_operands(target):
    rng = np.random.default_rng(0)
    small = [(1, 37, 1), (1, 9, 67), (3, 3, 3), (5, 131, 7), (23, 19, 61), (67, 35, 1)]
    cases = [(*sizes, o, s) for sizes in small for o, s in [("CC", None), ("CF", None), ("FF", 1)]]
    for m, k, n, orders, steady in cases + LARGE[1:4]:
        pair = matrix(rng, (m, k), orders[0]), matrix(rng, (k, n), orders[1])
        for at_end in (False, True):
            check(*(between_dead_pages(x, at_end) for x in pair), target, steady)


@each_target
@pytest.mark.parametrize(("m", "n", "orders"), [(1, 1, "CC"), (3, 5, "CF"), (3, 5, "FC")])
def test_float32_does_not_drift(target, m, n, orders):
    a = np.full((m, 2_000_000), 0.1, np.float32, order=orders[0])
    b = np.ones((2_000_000, n), np.float32, order=orders[1])
    np.testing.assert_allclose(multiply(a, b, target), 200_000, rtol=1e-5)


@each_target
@pytest.mark.parametrize(("m", "k", "n", "orders", "steady"), [*LARGE[1:5], LARGE[7]])
def test_nan_and_infinity_stay_in_their_rows_and_columns(target, m, k, n, orders, steady):
    a, b = np.ones((m, k), np.float32, orders[0]), np.ones((k, n), np.float32, orders[1])
    a[-1, -1], b[-1, 0], b[0, -1], b[3, 1] = np.inf, 0, -np.inf, np.nan
    expected = np.full((m, n), k, np.float32)
    expected[:, 0], expected[:, -1], expected[-1] = k - 1, -np.inf, np.inf
    expected[:, 1] = expected[-1, 0] = expected[-1, -1] = np.nan
    np.testing.assert_array_equal(multiply(a, b, target, steady), expected)


def test_packing_does_not_multiply_the_size_of_an_operand():
    tiny = np.empty((100_000, 2, 2), np.float32).swapaxes(1, 2)
    prepare, run = lowered(tiny, tiny, TARGETS["host"], 1)
    assert sum(written_by(prepare + run[:-1]).values()) <= 4 * tiny.nbytes
    a, b = np.empty((64, 4000), np.float32), np.broadcast_to(np.float32(1), (4000, 4000))
    assert not lowered(a, b, TARGETS["host"], 1).prepare


def test_other_sizes_share_the_code():
    def functions(m, k, n):
        a, b = np.empty((m, k), np.float32), np.empty((k, n), np.float32)
        return [task.function for task in lowered(a, b, TARGETS["host"], 1).run]

    assert functions(24, 32, 128) == functions(48, 128, 32) == functions(96, 77, 250)


def test_the_arm_target_builds():
    jit.llvm.initialize_all_targets()
    jit.llvm.initialize_all_asmprinters()
    machine = jit.llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine()
    target, x = jit.CpuTarget("generic", "+neon", 8, False), np.empty((600, 600), np.float32)
    long = np.empty(10**5)
    pairs = [(x, x), (x.T, x.T), (x, x[:, ::2]), (x[:3], x.T), (long[None], long[:, None])]
    plans = [lowered(a, b, target, steady) for a, b in pairs for steady in (None, 1)]
    functions = {task.function for plan in plans for task in plan.prepare + plan.run}
    text = module({f"kernel{i}": function for i, function in enumerate(functions)})
    assert jit.object_code(text, machine)[18] == 183  # the machine's number in an ELF header
