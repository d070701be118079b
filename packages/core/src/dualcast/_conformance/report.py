"""Runs cases for the command line, and tells what happened."""

from __future__ import annotations

import collections
import fnmatch
import textwrap
import time
import traceback
import unittest
from collections.abc import Sequence

from dualcast._conformance.case import Case

_MOST_LINES = 40


def matching(cases: Sequence[Case], pattern: str) -> list[Case]:
    """The cases whose name has the pattern in it, or which check the primitive of that name."""
    return [c for c in cases if fnmatch.fnmatchcase(c.name, f"*{pattern}*") or pattern in c._covers]


def _explanation(error: Exception) -> str:
    if isinstance(error, AssertionError) and str(error):
        lines = "\n".join([str(error), *getattr(error, "__notes__", [])]).splitlines()
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES} more lines"]
        return "\n".join(lines)
    return "".join(traceback.format_exception(error, limit=-6)).rstrip()


def run(cases: Sequence[Case], device: str) -> bool:
    """Prints a line for each case as it runs. True if some passed and none failed."""
    passed, failed, start = 0, [], time.perf_counter()
    skipped: collections.Counter[str] = collections.Counter()
    width = max(len(case.name) for case in cases)
    for number, case in enumerate(cases, 1):
        # The name comes first, so that a crash or a hang in native code shows its case.
        print(f"[{number:3}/{len(cases)}] {case.name:{width}}  ", end="", flush=True)
        began = time.perf_counter()
        try:
            case(device)
        except unittest.SkipTest as reason:
            skipped[str(reason)] += 1
            print(f"skipped: {reason}")
        except Exception as error:
            failed.append(case.name)
            print(f"FAILED\n{textwrap.indent(_explanation(error), '    ')}")
        else:
            passed += 1
            print(f"ok  {time.perf_counter() - began:5.1f} s")
    print(
        f"\n{device}: {passed} passed, {len(failed)} failed, {skipped.total()} skipped, "
        f"in {time.perf_counter() - start:.0f} s"
    )
    for reason_text, count in skipped.items():
        print(f"  {count} skipped because {reason_text}")
    for name in failed:
        print(f"  failed: {name}")
    if not passed and not failed:
        print("  no case could run, so nothing was checked")
    return passed > 0 and not failed
