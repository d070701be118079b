"""Run dualcast beside JAX and torch.compile on one NVIDIA GPU, and print a Markdown table.

The exit status is 1 if results differ, dualcast fails, or no peer ran on some workload.
tools/gpu_check.py runs this from a bare checkout, under a time limit.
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

#: At their own sizes, a GPU finishes most workloads in less time than it takes to call them. Those
#: that torch.compile runs come first, so that its workers compile side by side.
_USUAL = """
    hmlstm hmlstm:32768x1024 piecewise:134217728 layernorm layernorm:131072x512
    batchnorm batchnorm:512x64x32x32 mlp_step
    kepler lstm_small lstm_medium lstm_large lnlstm_small resnet18_step
    catchments catchments:100000x365
"""
_PEERS = "jax", "torch", "torch.compile"
_ROUNDS, _TURN_SECONDS = 3, 0.05
#: What the workers of one workload need.
_CORES_PER_WORKLOAD, _BYTES_PER_WORKLOAD = 2, 9 << 30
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
        help=f"by default {', '.join(_USUAL.split())}",
    )
    add("--peers", nargs="+", choices=_PEERS, default=_PEERS, help="run only these peers")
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


def card_facts():
    from cupy.cuda import runtime

    return runtime.getDeviceProperties(0)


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

    def entrants(outcome):
        return [OURS, *(peer for peer in options.peers if peer in outcome.workload.peers)]

    with ThreadPoolExecutor(len(outcomes) * (1 + len(options.peers))) as pool:
        started = [{c: pool.submit(start, x, c) for c in entrants(x)} for x in outcomes]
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
            if OURS not in outcome.failures:
                with outcome.noting_failure(OURS):
                    outcome.queued = workers[OURS].queued_times()
        yield outcome


def line(*cells):
    return f"| {' | '.join(cells)} |"


def row(outcome, contenders, bandwidth):
    workload, (ratio, verdict) = outcome.workload, judge(outcome)
    times = [milliseconds_text(outcome, contender) for contender in contenders]
    ours = ["-"] * 3
    if outcome.queued:
        python, total = outcome.queued
        share = bytes_moved(workload) / bandwidth / total
        ours = [f"{1e6 * python:.0f}", f"{1e6 * total:.0f}", f"{share:.0%}"]
    problems = [f"{who}: {what}" for who, what in (outcome.failures | outcome.differences).items()]
    results = "; ".join(["equal" if ratio != "-" else verdict, *problems])
    return line(f"`{workload.name}`", size_text(workload), *times, ratio, *ours, results)


def main(argv=None):
    options = parse_options(argv)
    workloads = options.workloads or [*map(parse_workload, _USUAL.split())]
    contenders, card = [OURS, *options.peers], card_facts()
    bandwidth = copy_bandwidth(options.copy_mib << 20)
    print(
        f"{card['name'].decode()}, which copies {bandwidth / 1e9:,.0f} GB/s, counting reads and "
        f"writes.{' The peers ran on the CPU.' * options.peers_on_cpu}\n"
        "Value and all gradients, best median in ms, waiting for the device after each call.\n"
        "The ratio is the best peer's time over ours. Then come our calls queued without a wait: "
        "Python's time and the total, in us a call, and the share of the copy's speed at which "
        "that moves the inputs and gradients.\n"
    )
    header = ["workload", "size", *contenders, "ratio", "Python", "queued", "of a copy", "results"]
    print(line(*header), line(*["---"] * len(header)), sep="\n", flush=True)
    room = (
        (os.cpu_count() or 1) // _CORES_PER_WORKLOAD,
        card["totalGlobalMem"] // _BYTES_PER_WORKLOAD,
    )
    failed, together = False, max(min(room), 1)
    for first in range(0, len(workloads), together):
        for outcome in measure_together(workloads[first : first + together], options):
            print(row(outcome, contenders, bandwidth), flush=True)
            failed |= outcome.ratio is None
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
