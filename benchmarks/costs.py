"""The time and memory of a call, in a process of its own.

Memory is how far the resident size rises above what it was with the arguments in place. It needs
Linux.
"""

import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

#: Of time and of memory, when the work grows tenfold.
MOST_GROWTH = 12


def megabytes(field):
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) / 1024


def best_time(call, calls=4):
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def cost_of(call, calls=4):
    """The best time in seconds, and the peak in MiB."""
    Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
    before = megabytes("VmRSS")
    return best_time(call, calls), megabytes("VmHWM") - before


def alone(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *args).result()
