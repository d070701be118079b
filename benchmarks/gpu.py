"""Run dualcast beside JAX and torch.compile on one NVIDIA GPU, and print a Markdown table.

The exit status is 1 if results differ or dualcast fails. tools/gpu_check.py runs this from a bare
checkout, under a time limit.
"""

import argparse
import contextlib
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from .compare import judge, milliseconds_text, parse_workload, positive, size_text
from .contenders import OURS
from .measure import Outcome
from .worker import Worker
from .workload import HOST
from .workloads import WORKLOADS

#: The last takes torch.compile the longest by far.
_NAMES = "hmlstm", "layernorm", "piecewise", "hmlstm_cols", "kepler"
_PEERS = "jax", "torch.compile"
#: At their own sizes, a GPU finishes the workloads in less time than it takes to call them.
_LARGE = 16
_ROUNDS, _TURN_SECONDS = 3, 0.1
_CORES_PER_WORKLOAD = 4
#: The workers share the card and the cores.
_ENVIRONMENT = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TORCHINDUCTOR_COMPILE_THREADS": "1"}


def parse_options(argv):
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        type=parse_workload,
        metavar="workload[:size]",
        help=f"by default {', '.join(_NAMES)}, at {_LARGE} times their sizes and as they are",
    )
    add("--peers", nargs="+", choices=[*_PEERS, "torch"], default=_PEERS, help="run these peers")
    add("--peers-on-cpu", action="store_true", help="for peers that were built without CUDA")
    add("--patience", type=positive(float), default=200, help="seconds that each has to compile")
    add("--copy-mib", type=positive(int), default=512, help="the size of the copy that is timed")
    return parser.parse_args(argv)


def copy_bandwidth(size):
    """Bytes read and written in a second by the card's own copy."""
    from cupy import cuda

    source, target, stream = cuda.alloc(size), cuda.alloc(size), cuda.get_current_stream()
    kind, copies, times = cuda.runtime.memcpyDeviceToDevice, 10, []
    for _ in range(5):
        start = time.perf_counter()
        for _ in range(copies):
            cuda.runtime.memcpyAsync(target.ptr, source.ptr, size, kind, stream.ptr)
        stream.synchronize()
        times.append(time.perf_counter() - start)
    return 2 * size * copies / min(times)


def card_name():
    from cupy.cuda import runtime

    return runtime.getDeviceProperties(0)["name"].decode()


def bytes_moved(workload):
    """Each input read once, and each gradient written once."""
    args, argnums = workload.arguments()
    return sum(x.nbytes for x in args) + sum(args[i].nbytes for i in argnums)


def measure_together(workloads, options):
    """The workers compile side by side. Then each has the card to itself while it is timed."""
    outcomes = [Outcome(workload.on("cupy")) for workload in workloads]

    def start(outcome, contender):
        on_cpu = options.peers_on_cpu and contender != OURS
        workload = outcome.workload.on(HOST) if on_cpu else outcome.workload
        with outcome.noting_failure(contender):
            return Worker(contender, workload, _ENVIRONMENT, options.patience)

    contenders = [OURS, *options.peers]
    with ThreadPoolExecutor(len(outcomes) * len(contenders)) as pool:
        started = [{c: pool.submit(start, outcome, c) for c in contenders} for outcome in outcomes]
    for outcome, futures in zip(outcomes, started):
        workers = {c: future.result() for c, future in futures.items() if future.result()}
        with contextlib.ExitStack() as stack:
            for contender, worker in workers.items():
                stack.callback(worker.close)
                with outcome.noting_failure(contender):
                    outcome.check(contender, worker.results())
            for contender, worker in [*workers.items()] * _ROUNDS:
                if contender not in outcome.failures:
                    with outcome.noting_failure(contender):
                        outcome.record(contender, worker.time(_TURN_SECONDS))
        yield outcome


def line(*cells):
    return f"| {' | '.join(cells)} |"


def row(outcome, contenders, bandwidth):
    workload, (ratio, verdict) = outcome.workload, judge(outcome)
    times = [milliseconds_text(outcome, contender) for contender in contenders]
    floor = f"{1000 * bytes_moved(workload) / bandwidth:#.3g}"
    problems = [f"{who}: {what}" for who, what in (outcome.failures | outcome.differences).items()]
    results = "; ".join(["equal" if ratio != "-" else verdict, *problems])
    return line(f"`{workload.name}`", size_text(workload), *times, floor, ratio, results)


def main(argv=None):
    options = parse_options(argv)
    usual = [WORKLOADS[name].scaled(scale) for name in _NAMES for scale in (_LARGE, 1)]
    workloads, contenders = options.workloads or usual, [OURS, *options.peers]
    bandwidth = copy_bandwidth(options.copy_mib << 20)
    print(
        f"{card_name()}, which copies {bandwidth / 1e9:,.0f} GB/s, counting reads and writes."
        f"{' The peers ran on the CPU.' * options.peers_on_cpu}\n"
        "Value and all gradients, best median in ms, waiting for the device after each call.\n"
        "The floor is the inputs and gradients at the copy's speed, and the ratio is the best "
        "peer's time over ours.\n"
    )
    header = ["workload", "size", *contenders, "floor", "ratio", "results"]
    print(line(*header), line(*["---"] * len(header)), sep="\n", flush=True)
    failed, together = False, max((os.cpu_count() or 1) // _CORES_PER_WORKLOAD, 1)
    for first in range(0, len(workloads), together):
        for outcome in measure_together(workloads[first : first + together], options):
            print(row(outcome, contenders, bandwidth), flush=True)
            failed |= bool(outcome.differences) or OURS in outcome.failures
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
