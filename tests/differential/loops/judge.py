"""Compares a compiled loop program with the interpreter, with NumPy and with finite differences.

A difference is a fault unless the oracle moves about as far when it is nudged by a rounding error,
as it does at a tie, at a threshold or in chaos.
"""

import re
import warnings

import numpy as np

import dualcast as dc
from differential.judge import NARROW_TOLERANCE, STEPS, TOLERANCES, Fault, thresholds
from differential.loops import runs

#: For float64 and for float32: the size of a nudge, and the difference that is always allowed.
NUDGES, ROUNDING = [1e-14, 2e-6], [1e-10, NARROW_TOLERANCE]


class Unsure(Exception):
    """The oracle is too sensitive here to say."""


def repro(program, device="numpy"):
    """A script that runs the program both ways. It needs the folder ``tests`` on its path."""
    return (
        f"# loop seed {program.seed}{', with low thresholds' * program.seems_large}\n"
        f"{program.header}{program.text}\n"
        "from differential.loops import runs\n"
        f"runs.show(lambda: {program.transform}, arguments, {program.seed}, {program.calls})\n"
    )


def judge(program, device="numpy"):
    """Raises a :class:`Fault`, or says "right", "raises rightly" or "unsure"."""
    with (
        np.errstate(all="ignore"),
        warnings.catch_warnings(),
        thresholds(program, optimised_every=3),
    ):
        warnings.simplefilter("ignore", dc.PerformanceWarning)
        try:
            return Trial(program).verdict()
        except Unsure:
            return "unsure"
        except Exception as error:
            raise Fault(f"{type(error).__name__}: {error}\n\n{repro(program)}") from error


def distance(found, expected):
    """The relative difference of two results. Infinities and NaN are far from everything."""
    gap = np.abs(found * 1.0 - expected * 1.0).max() / (1 + np.abs(expected * 1.0).max())
    return gap if np.isfinite(gap) else np.inf


def farthest(found, expected, part=slice(None)):
    """The greatest distance in a part of two runs' results, and a description of it."""
    gaps = [(0.0, "")]
    for call, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        if not (isinstance(ours, tuple) and isinstance(theirs, tuple)):
            if ours is not theirs:
                gaps.append((np.inf, f"call {call} gives\n{ours}\nand not\n{theirs}"))
            continue
        for i, (a, b) in [*enumerate(zip(ours, theirs, strict=True))][part]:
            if (gap := distance(a, b)) > ROUNDING[0]:
                gaps.append((gap, f"result {i} of call {call} is\n{a}\nand not\n{b}"))
    return max(gaps)


def assert_same_types(found, expected):
    for outcomes in zip(found, expected):
        if all(isinstance(outcome, tuple) for outcome in outcomes):
            ours, theirs = ([(x.shape, x.dtype) for x in outcome] for outcome in outcomes)
            assert ours == theirs, f"results of types {ours}, not {theirs}"


def in_other_modes(text):
    """The program with forward mode for reverse mode, and reverse mode for forward mode."""
    other = lambda match: "slopes.by_grad" if "jvp" in match[0] else "slopes.by_jvp"
    return re.sub(r"slopes\.by_\w+", other, text)


class Trial:
    """One program's runs. NumPy computes in float64, so that it has digits for differences."""

    def __init__(self, program):
        self.program, self.step = program, STEPS[program.order]
        self.wide = program.text.replace("float32", "float64")
        self.slopes, self.values = slice(program.order), slice(program.order, None)
        self.plain = runs.on_numpy(program, self.wide, self.step)
        self.interpreted = runs.interpreted(program, program.text)
        self.compiled = runs.compiled(program)

    def verdict(self):
        program = self.program
        typed = runs.on_numpy(program, program.text, self.step) if program.is_narrow else self.plain
        assert_same_types(self.compiled, typed)
        self.compare("the interpreter", self.interpreted, slice(None))
        self.compare("NumPy", self.plain, self.values)
        if not self.differences_agree():
            other = runs.interpreted(program, in_other_modes(program.text))
            self.compare("the other mode", other, self.slopes)
        return "right" if all(isinstance(x, tuple) for x in self.plain) else "raises rightly"

    def compare(self, oracle, expected, part):
        error, description = farthest(self.compiled, expected, part)
        if error > ROUNDING[self.program.is_narrow]:
            self.reject(f"against {oracle}, {description}", error)

    def reject(self, complaint, error):
        if any(movement >= min(error, 1) / 10 for movement in self.movements()):
            raise Unsure
        raise AssertionError(complaint)

    def movements(self):
        """How far nudges move NumPy's values, and the interpreter's values and slopes."""
        program = self.program
        for seed in range(8):
            nudge = runs.Nudge(NUDGES[program.is_narrow], seed)
            moved = runs.on_numpy(program, self.wide, self.step, nudge=nudge)
            yield farthest(moved, self.plain, self.values)[0]
            if seed < 3:
                yield farthest(runs.interpreted(program, program.text, nudge), self.interpreted)[0]

    def differences_agree(self):
        """False if finite differences are at a kink, or too steep a place, to check the slopes."""
        program, step = self.program, self.step
        error, description = farthest(self.compiled, self.plain, self.slopes)
        if error <= max(ROUNDING[program.is_narrow], TOLERANCES[program.order]):
            return True
        for options in ((step / 3, 0.0), (step, 0.1)):
            other = runs.on_numpy(program, self.wide, *options)
            if farthest(other, self.plain, self.slopes)[0] > error / 50:
                return False
        self.reject(f"against finite differences, {description}", error)
