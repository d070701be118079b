"""Runs many seeds: ``cd tests && python -m differential 0:20000 --device numpy``."""

import argparse
import collections
import gc
import sys
import time
import traceback

from differential.judge import Fault, judge, repro
from differential.programs import Program


def main():
    parser = argparse.ArgumentParser(prog="python -m differential", description=__doc__)
    parser.add_argument("seeds", help="START:STOP, or one seed")
    parser.add_argument("--device", default="numpy")
    parser.add_argument("--show", action="store_true", help="print the programs, and run none")
    options = parser.parse_args()
    start, _, stop = options.seeds.partition(":")
    gc.set_threshold(50_000)
    counts = collections.Counter()
    for seed in range(int(start), int(stop or int(start) + 1)):
        program = Program(seed, options.device)
        if options.show:
            print(repro(program, options.device))
            continue
        try:
            outcome = judge(program, options.device)
        except Fault as fault:
            outcome = "fault"
            traceback.print_tb(fault.__cause__.__traceback__, limit=-4, file=sys.stdout)
            print(f"FAULT at seed {seed}: {fault}", flush=True)
        if outcome not in ("right", "fault"):
            print(f"seed {seed}: {outcome}", flush=True)
        counts[outcome] += 1
    print(f"{options.seeds} on {options.device} in {time.process_time():.0f} s: {dict(counts)}")
    return "fault" in counts


sys.exit(main())
