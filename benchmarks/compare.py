"""Run dualcast beside other libraries, check that the results agree, and print the ratios.

The exit status is 1 if results differ, dualcast fails, or no workload's device is usable.
A missed target does not change it.
"""

import argparse
import importlib.metadata
import os
import platform
import re
import statistics
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from . import chart
from .contenders import BEAM_VARIABLE, CONTENDERS, OURS
from .measure import FIRST_CALLERS, KEEP_MEMORY, measure
from .workload import HOST
from .workloads import WORKLOADS

_PEERS = [name for name in CONTENDERS if name != OURS]


def parse_workload(text):
    name, _, size = text.partition(":")
    if name not in WORKLOADS:
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(WORKLOADS)}")
    workload = WORKLOADS[name]
    if not size:
        return workload
    if not re.fullmatch("x".join([r"[1-9]\d*"] * len(workload.size)), size):
        raise argparse.ArgumentTypeError(f"give the size as in {name}:{size_text(workload)}")
    return replace(workload, size=tuple(map(int, size.split("x"))))


def positive(kind):
    def number(text):
        if not kind(text) > 0:
            raise argparse.ArgumentTypeError(f"{text} is not positive")
        return kind(text)

    return number


def parse_options(argv):
    parser = argparse.ArgumentParser("python -m benchmarks.compare", description=__doc__)
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        type=parse_workload,
        metavar="workload[:size]",
        help=f"such as kepler or hmlstm:1001x77; by default all of {', '.join(WORKLOADS)}",
    )
    add("--scale", type=positive(float), default=1, help="multiply each first dimension by this")
    add("--device", help="run on this device, such as opencl or cupy:1, against the peers for it")
    add("--beam", type=positive(int), help="also try tinygrad's search, so wide; it takes minutes")
    add("--peers", nargs="+", choices=_PEERS, default=_PEERS, help="run only these peers")
    add("--only-ours", dest="peers", action="store_const", const=[], help="run and check no peer")
    add("--chart", type=Path, help="draw the ratios in this SVG file")
    add("--rounds", type=positive(int), default=5, help="turns that each takes (default 5)")
    add("--threads", type=positive(int), default=2, help="threads that each may use (default 2)")
    return parser.parse_args(argv)


def chosen_workloads(options):
    workloads = options.workloads or list(WORKLOADS.values())
    if options.device and not options.workloads:
        workloads = [w for w in workloads if w.device == HOST and not (w.cold or w.cpu_only)]
    return [w.on(options.device or w.device).scaled(options.scale) for w in workloads]


def trouble_with(device):
    """Why dualcast cannot use a device, or None. Another process asks, to keep drivers out."""
    script = (
        "import sys, dualcast as dc\n"
        "try: dc.to_device((), sys.argv[1])\n"
        "except dc.BackendError as error: sys.exit(error.cause)"
    )
    result = subprocess.run([sys.executable, "-c", script, device], capture_output=True, text=True)
    return (result.stderr.strip() or "its process died") if result.returncode else None


def prepare_environment(options):
    """Settings that every worker inherits."""
    threads = options.threads
    for name in ("DUALCAST", "OMP", "MKL", "OPENBLAS"):
        os.environ[f"{name}_NUM_THREADS"] = str(threads)
    os.environ["POCL_MAX_PTHREAD_COUNT"] = str(threads)
    os.environ[BEAM_VARIABLE] = str(options.beam or 0)
    if (options.device or HOST).startswith("cupy"):
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the workers share the card
    else:
        os.environ["JAX_PLATFORMS"] = "cpu"
    for name in KEEP_MEMORY:
        os.environ.pop(name, None)
    if hasattr(os, "sched_setaffinity"):  # XLA sizes its pool by the cores that it may use
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])


def hardware():
    source = Path("/proc/cpuinfo")
    info = source.read_text() if source.exists() else ""
    model = re.search(r"model name\s*: (.*)", info)
    vectors = [flag for flag in ("avx2", "avx512f", "asimd") if flag in info.split()]
    name = model[1] if model else platform.processor()
    return f"{name} ({', '.join([platform.machine(), *vectors])}), {os.cpu_count()} cores"


def versions():
    yield f"Python {platform.python_version()}"
    for package in ("numpy", "llvmlite", "jax", "torch", "drjit", "pyopencl", "tinygrad"):
        try:
            yield f"{package} {importlib.metadata.version(package)}"
        except importlib.metadata.PackageNotFoundError:
            yield f"{package} missing"


def size_text(workload):
    return "x".join(map(str, workload.size))


def line(name, size, times, ratio, target, verdict):
    cells = "".join(f"{t:>{max(len(c), 8) + 2}}" for c, t in zip(CONTENDERS, times))
    return f"{name:18}{size:>15}{cells}{ratio:>8}{target:>8}  {verdict}".rstrip()


def milliseconds_text(outcome, contender):
    if contender not in outcome.times:
        return "absent" if contender in outcome.failures else "-"
    milliseconds = 1000 * outcome.times[contender]
    return f"{milliseconds:.0f}" if milliseconds >= 100 else f"{milliseconds:#.3g}"


def judge(outcome):
    """The best peer's time over ours, as text, and the verdict."""
    if OURS in outcome.failures:
        return "-", "FAILED"
    if outcome.differences:
        return "-", "RESULTS DIFFER"
    if outcome.ratio is None:
        return "-", "unchecked: no peer ran"
    ratio, target = outcome.ratio, outcome.workload.target
    verdict = "equal" if target is None else "met" if ratio >= target else "missed"
    absent = [peer for peer in outcome.workload.peers if peer not in outcome.times]
    return f"{ratio:.2f}x", f"{verdict} without {', '.join(absent)}" if absent else verdict


def row(outcome):
    workload, (ratio, verdict) = outcome.workload, judge(outcome)
    times = [milliseconds_text(outcome, contender) for contender in CONTENDERS]
    target = f"{workload.target:g}x" if workload.target else "-"
    return line(workload.name, size_text(workload), times, ratio, target, verdict)


def group_rows(outcomes):
    """Each group's geometric mean. It is judged only if every member has a ratio."""
    for group in dict.fromkeys(o.workload.group for o in outcomes if o.workload.group and o.ratio):
        members = [o for o in outcomes if o.workload.group == group and o.ratio]
        mean = statistics.geometric_mean(o.ratio for o in members)
        count = len({o.workload.name for o in members})
        total = sum(w.group == group for w in WORKLOADS.values())
        verdict = "incomplete" if count < total else "met" if mean >= group.target else "missed"
        figures = f"{mean:.2f}x, target {group.target:g}x: {verdict}"
        yield f"\nThe geometric mean of {group.name} ({count} of {total}) is {figures}"


def first_call_rows(outcomes):
    yield "\nThe first call with an empty cache, in seconds. The aim is to be no slower than JAX.\n"
    yield f"{'workload':18}" + "".join(f"{name:>10}" for name in (*FIRST_CALLERS, "ratio"))
    for outcome in outcomes:
        ours, theirs = map(outcome.first_calls.get, FIRST_CALLERS)
        if ours:
            verdict = theirs and ("met" if ours <= theirs else "missed")
            beside = f"{theirs:10.3f}{theirs / ours:9.2f}x  {verdict}" if theirs else f"{'-':>10}"
            yield f"{outcome.workload.name:18}{ours:10.3f}{beside}"


def main(argv=None):
    options = parse_options(argv)
    prepare_environment(options)
    print(f"{hardware()}, {options.threads} threads\n{', '.join(versions())}")
    print("Value and all gradients (a decoder has none), best median in ms.")
    print("The ratio is the best peer's time over ours.\n")
    print(line("workload", "size", CONTENDERS, "ratio", "target", ""), flush=True)
    outcomes, workloads = [], chosen_workloads(options)
    troubles = {device: trouble_with(device) for device in {w.device for w in workloads}}
    for workload in workloads:
        if trouble := troubles[workload.device]:
            print(f"{workload.name:18}skipped: {trouble}", flush=True)
            continue
        peers = [peer for peer in workload.peers if peer in options.peers]
        outcomes.append(measure(workload, peers, options.rounds))
        print(row(outcomes[-1]), flush=True)
    print(*group_rows(outcomes), *first_call_rows(outcomes), sep="\n")
    ratios = [(o.workload.name, o.ratio, o.workload.target) for o in outcomes if o.ratio]
    if options.chart and ratios:
        chart.draw(ratios, f"Value and gradients on {options.threads} threads", options.chart)
    for outcome in outcomes:
        for contender, problem in (outcome.failures | outcome.differences).items():
            print(f"{outcome.workload.name}, {contender}: {problem}")
    failed = any(outcome.differences or OURS in outcome.failures for outcome in outcomes)
    return int(failed or not outcomes)


if __name__ == "__main__":
    sys.exit(main())
