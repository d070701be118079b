#!/usr/bin/env python3
"""Check the CUDA backend on this machine's GPU, and compare it with JAX and torch.compile.

It runs from a bare checkout, installs nothing and uses no network. It needs Python 3.11, NumPy,
pluggy and CuPy 14. A peer that is missing is left out, but one must run on each workload.
Any other arguments go to benchmarks/gpu.py.
The exit status is 0 if all was right, 1 if not or if time ran out, and 2 if nothing could be run.
"""

import argparse
import contextlib
import importlib.util
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
#: Each module, and the requirement that gives it.
NEEDED = {"numpy": "numpy>=2.1", "pluggy": "pluggy>=1.5", "cupy": "cupy-cuda13x[ctk]>=14"}
#: The share of the time by which the checks must have ended. The comparison has the rest.
CHECKING_SHARE = 0.4

PROBE = """
import sys
from importlib import metadata
import numpy as np
import dualcast as dc
from dualcast.__main__ import main
from dualcast.testing import conformance_cases

main(["info"])
for peer in ("jax", "torch"):
    print(peer, next((x.version for x in metadata.distributions(name=peer)), "is missing"))
try:
    x = dc.to_device(np.arange(3.0), "cupy")
    print("a first gradient:", dc.to_numpy(dc.jit(dc.grad(lambda x: np.sum(x * x)))(x)))
except dc.BackendError as error:
    sys.exit(str(error))
print("topics:", *dict.fromkeys(case.name.split("/")[0] for case in conformance_cases()))
"""


class Runner:
    """Runs Python on the checkout's sources, and stops it, with its children, on time."""

    def __init__(self, folder):
        # This stands in for an installation. The CPU's plugin compiles an optimiser's scalars.
        plugins = ["cupy", "numpy"] if importlib.util.find_spec("llvmlite") else ["cupy"]
        entries = "".join(f"{name} = dualcast_{name}\n" for name in plugins)
        record = folder / "dualcast_all-0.dist-info"
        record.mkdir()
        (record / "METADATA").write_text("Metadata-Version: 2.1\nName: dualcast-all\nVersion: 0\n")
        (record / "entry_points.txt").write_text(f"[dualcast]\n{entries}")
        paths = [folder, *sorted(ROOT.glob("packages/*/src")), os.environ.get("PYTHONPATH")]
        self._environment = {
            "DUALCAST_CACHE_DIR": str(folder / "kernels"),
            **os.environ,
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, paths))),
            "PYTHONUNBUFFERED": "1",
        }
        self._start, self._running = time.monotonic(), set()

    def seconds(self):
        return time.monotonic() - self._start

    def announce(self, title):
        print(f"\n== {title} (at {self.seconds():.0f} s)", flush=True)

    def run(self, arguments, deadline, live=False):
        """The verdict, and what it printed. ``deadline`` is in seconds from the start."""
        if deadline <= self.seconds():
            return "OUT OF TIME", ""
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=ROOT,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )
        self._running.add(process)
        lines = []
        reader = threading.Thread(target=_read, args=(process.stdout, lines, live), daemon=True)
        reader.start()
        try:
            status = process.wait(deadline - self.seconds())
            verdict = f"FAILED with status {status}" if status else "passed"
        except subprocess.TimeoutExpired:
            verdict = "OUT OF TIME"
        finally:
            self._stop(process)
        reader.join(2)  # a process that is stuck in the driver may outlive its kill
        return verdict, "".join(lines)

    def _stop(self, process):
        self._running.discard(process)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    def stop_all(self):
        for process in list(self._running):
            self._stop(process)


def _read(pipe, lines, live):
    for line in pipe:
        lines.append(line)
        if live:
            print(line, end="", flush=True)


def check(runner, patterns, deadline):
    """Each topic has a process of its own, since one bad access fails all later work in it."""
    jobs = {f"conformance: {k}": ["-m", "dualcast", "check", "cupy", "-k", k] for k in patterns}
    jobs["CuPy's arrays, streams and memory"] = ["-P", "tests/backend_cupy/on_hardware.py"]

    def job(name):
        verdict, text = runner.run(jobs[name], deadline)
        details = "" if verdict == "passed" else f"{text}\n"
        counts = "".join(f": {found}" for found in re.findall(r"(?m)^cupy: (\d+ passed.*)", text))
        print(f"{details}{name} {verdict}{counts}\n", end="", flush=True)
        return name, verdict + counts

    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        return list(pool.map(job, jobs))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # on Ctrl-C


def run_all(runner, options, for_comparison):
    total, verdicts, table = 60 * options.minutes, [], []
    runner.announce("the machine")
    verdict, text = runner.run(["-c", PROBE], total * CHECKING_SHARE, live=True)
    if verdict != "passed":
        print(f"The first use of the GPU ended so: {verdict}")
        return 2
    if options.only != "compare":
        runner.announce("the checks")
        topics = [f"{topic}/" for topic in re.search(r"(?m)^topics: (.*)", text)[1].split()]
        verdicts += check(runner, options.patterns or topics, total * CHECKING_SHARE)
    if options.only != "check":
        runner.announce("the comparison, whose peers take a minute to compile")
        verdict, text = runner.run(["-m", "benchmarks.gpu", *for_comparison], total, live=True)
        verdicts.append(("comparison", verdict))
        heading = re.findall(r"(?ms)^[^\n]*, which copies.*?\n\n", text)
        table = heading + re.findall(r"(?m)^\| .* \|\n", text)  # without the peers' warnings
    runner.announce("summary")
    print("| step | result |\n| --- | --- |", *(f"| {a} | {b} |" for a, b in verdicts), sep="\n")
    print("\n" + "".join(table), end="")
    return int(not all(verdict.startswith("passed") for _, verdict in verdicts))


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--minutes", type=float, default=9.5, help="stop everything after so long (default 9.5)")
    add("--only", choices=["check", "compare"], help="run one of the two halves")
    add("-k", dest="patterns", action="append", help="only conformance cases with this in the name")
    options, for_comparison = parser.parse_known_args()
    absent = [f"'{need}'" for name, need in NEEDED.items() if not importlib.util.find_spec(name)]
    if sys.version_info < (3, 11) or absent:
        print(f"This needs Python 3.11 or later, with: pip install {' '.join(absent or NEEDED)}")
        print("Without a network, unzip the wheels into a folder, and put that on PYTHONPATH.")
        return 2
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the children are stopped
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(Path(folder))
        try:
            return run_all(runner, options, for_comparison)
        finally:
            runner.stop_all()


if __name__ == "__main__":
    sys.exit(main())
