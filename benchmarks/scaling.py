"""How time and memory grow with the size of the work. Each case runs in a process of its own.

Memory is the rise in resident size. It needs Linux.
"""

import argparse
import importlib.util
import os
import tempfile
import time
from dataclasses import replace

import numpy as np

from .contenders import CONTENDERS, OURS
from .costs import MOST_GROWTH, alone, cost_of, megabytes
from .indexing_scaling import print_loops, print_unrolled
from .workloads import WORKLOADS

#: A workload, a size that is already past the caches, and the dimension that grows tenfold.
CASES = [
    ("hmlstm", (4096, 1024), 0),
    ("layernorm", (32768, 512), 0),
    ("batchnorm", (128, 64, 32, 32), 0),
    ("lstm_medium", (400, 32, 64, 128), 0),
    ("lstm_medium", (100, 128, 64, 128), 1),
    ("lnlstm_medium", (400, 32, 64, 128), 0),
    ("convbn", (16, 224, 224), 0),
]
#: The two sizes take turns, which spreads a noisy moment over both.
_ROUNDS = 3


def _warm_up(contender, workload):
    """Load the library's code, so that it does not count as the work's memory."""
    next(CONTENDERS[contender](replace(workload, size=tuple(min(n, 32) for n in workload.size))))()


def workload_cost(contender, name, size):
    workload = replace(WORKLOADS[name], size=size)
    _warm_up(contender, workload)
    forms = CONTENDERS[contender](workload)
    return cost_of(next(forms))


def recurrence_memory(steps, checkpoint):
    """The peak for the gradient of a scan. Its carry is one MiB, so this counts carries."""
    import dualcast as dc

    def loss(h):
        step = lambda h, _: (np.sin(h), None)
        return np.sum(dc.scan(step, h, length=steps, checkpoint=checkpoint)[0])

    gradient, h = dc.jit(dc.grad(loss)), np.ones(1 << 18, np.float32)
    gradient(h[:64])
    return cost_of(lambda: gradient(h), calls=1)[1]


def training_drift(steps=10_000):
    """How much the resident size rises after the first tenth of a long training."""
    import dualcast as dc
    import dualcast_layers as nn

    model = nn.LSTM(8, 32)
    optimizer = nn.Adam(model)

    @dc.jit
    def step(xs):
        optimizer.step(dc.grad(lambda m: np.mean(m(xs)[0] ** 2))(model))

    sizes = []
    for count in (steps // 10, steps - steps // 10):
        for _ in range(count):
            step(dc.random.normal((50, 8, 8), dtype=np.float32))
        sizes.append(megabytes("VmRSS"))
    return sizes[1] - sizes[0]


def program_time(operations, compiled):
    """The seconds for the first gradient of a long unrolled loop."""
    import dualcast as dc

    def loss(x, operations):
        for _ in range(operations // 4):
            x = x + np.tanh(x * 0.5) * 1e-6
        return np.sum(x)

    gradient, x = dc.jit(dc.grad(loss)) if compiled else dc.grad(loss), np.linspace(0, 1, 8)
    gradient(x, 4)
    start = time.perf_counter()
    gradient(x, operations)
    return time.perf_counter() - start


def growth_row(name, size, axis, with_torch):
    larger = (*size[:axis], 10 * size[axis], *size[axis + 1 :])
    costs = [
        [alone(workload_cost, OURS, name, each) for each in (size, larger)] for _ in range(_ROUNDS)
    ]
    (time_1, memory_1), (time_10, memory_10) = np.min(costs, axis=0)
    theirs = alone(workload_cost, "torch", name, size)[1] if with_torch else np.nan
    growths = time_10 / time_1, memory_10 / memory_1
    verdict = "missed" if max(growths) > MOST_GROWTH or memory_1 > theirs else "met"
    text = "x".join(f"[{n}]" if i == axis else str(n) for i, n in enumerate(size))
    figures = f"{growths[0]:7.1f}x{growths[1]:7.1f}x{memory_1:8.0f}{theirs:9.0f}"
    return f"{name:15}{text:>20}{figures}  {verdict}"


def print_workloads():
    print(
        f"\nGrowth with ten times the [marked] dimension (at most {MOST_GROWTH}x), and peak MiB.\n"
    )
    print(f"{'workload':15}{'size':>20}{'time':>8}{'memory':>8}{'peak':>8}{'PyTorch':>9}")
    for case in CASES:
        print(growth_row(*case, importlib.util.find_spec("torch") is not None), flush=True)


def print_checkpoints():
    print("\nPeak MiB for the gradient of a scan with a carry of 1 MiB.\n")
    print(f"{'steps':>6}{'plain':>8}{'checkpoint':>12}")
    for steps in (100, 400, 1600):
        plain, saving = (alone(recurrence_memory, steps, flag) for flag in (False, True))
        print(f"{steps:6}{plain:8.0f}{saving:12.0f}", flush=True)


def print_long_programs():
    print("\nSeconds for the first gradient of an unrolled loop, and at ten times the length.\n")
    for name, operations, compiled in (("tape", 100_000, False), ("jit", 4000, True)):
        short, long = (alone(program_time, n, compiled) for n in (operations, 10 * operations))
        print(f"{name:6}{operations:8} operations{short:8.2f}{long:8.2f}{long / short:7.1f}x")
    print(f"\nFrom training step 1,000 to 10,000, memory grew by {alone(training_drift):.1f} MiB.")


_TABLES = {
    "workloads": print_workloads,
    "checkpoints": print_checkpoints,
    "loops": print_loops,
    "unrolled": print_unrolled,
    "long": print_long_programs,
}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=_TABLES, default=_TABLES, help="these tables")
    tables = parser.parse_args().only
    cache = tempfile.TemporaryDirectory()
    os.environ["DUALCAST_CACHE_DIR"] = cache.name
    for name in ("DUALCAST", "OMP"):
        os.environ[f"{name}_NUM_THREADS"] = "2"
    for table in tables:
        _TABLES[table]()


if __name__ == "__main__":
    main()
