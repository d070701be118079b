"""Runs many seeds: ``cd tests && python -m differential 0:20000 [--device numpy | --loops]``."""

import argparse
import collections
import functools
import gc
import sys
import time
import traceback

from differential import judge as array_judge
from differential.loops import judge as loop_judge
from differential.loops import passes
from differential.loops.programs import LoopProgram
from differential.programs import Program
from differential.supervisor import tallies

SEEDS_PER_REPORT = 250


def parsed(argv):
    parser = argparse.ArgumentParser(prog="python -m differential", description=__doc__)
    parser.add_argument("seeds", help="START:STOP, or one seed")
    family = parser.add_mutually_exclusive_group()
    family.add_argument("--device", default="numpy")
    family.add_argument("--loops", action="store_true", help="nested loops that write to arrays")
    parser.add_argument("--show", action="store_true", help="print the programs, and run none")
    return parser.parse_args(argv)


def case(options, seed):
    """A seed's program, and the module that judges it."""
    if options.loops:
        return LoopProgram(seed), loop_judge
    return Program(seed, options.device), array_judge


def script(options, seed):
    program, module = case(options, seed)
    return module.repro(program, options.device)


def tally(options, seed):
    """Judges one seed in the child process. What it returns is added to the final count."""
    gc.set_threshold(50_000)
    program, module = case(options, seed)
    try:
        with passes.watched() as fired:
            outcome = module.judge(program, options.device)
    except array_judge.Fault as fault:
        traceback.print_tb(fault.__cause__.__traceback__, limit=-4, file=sys.stdout)
        print(f"FAULT at seed {seed}: {fault}", flush=True)
        return {"fault": 1}
    if "right" not in outcome:
        print(f"seed {seed}: {outcome}", flush=True)
    return {outcome: 1, **dict.fromkeys(fired, 1)}


def run(options, seeds):
    counts, start = collections.Counter(), time.monotonic()
    for seed, found in tallies(functools.partial(tally, options), seeds):
        if found is None:
            print(f"CRASH or hang at seed {seed}:\n{script(options, seed)}", flush=True)
        counts.update(found or {"crash": 1})
        if seed == seeds[-1] or (seed + 1 - seeds.start) % SEEDS_PER_REPORT == 0:
            done, seconds = f"{seeds.start}:{seed + 1}", time.monotonic() - start
            print(f"{done} on {options.device} in {seconds:.0f} s: {dict(counts)}", flush=True)
    return "fault" in counts or "crash" in counts


def main(argv=None):
    options = parsed(argv)
    start, _, stop = options.seeds.partition(":")
    seeds = range(int(start), int(stop or int(start) + 1))
    if not options.show:
        return run(options, seeds)
    for seed in seeds:
        print(script(options, seed))
    return False
