"""Presses Ctrl-C at a chosen point: as a function starts, or as a built-in one returns.

Those are the points at which Python runs a signal's handler, but for the end of a loop's body.
"""

import gc
import inspect
import sys


def _profiled(action, visit):
    def profile(frame, event, _):
        # A generator is also "called" to be closed, when no handler runs.
        starts = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        if (starts or event == "c_return") and frame.f_code is not _profiled.__code__:
            visit((frame.f_code.co_filename, frame.f_code.co_name, frame.f_lasti, event))

    gc.disable()
    sys.setprofile(profile)
    try:
        action()
    finally:
        sys.setprofile(None)
        gc.enable()


def points(action):
    """The first two and the last of the times at which ``action`` passes each point in the code."""
    passed = {}
    _profiled(action, lambda point: passed.update({point: passed.get(point, 0) + 1}))
    return [(point, n) for point, count in passed.items() for n in {1, min(2, count), count}]


def interrupt(action, point, times):
    """Interrupt ``action`` there. Gives the exception, or None if it never came to that point."""
    left = [times]

    def visit(here):
        left[0] -= here == point
        if not left[0]:
            raise KeyboardInterrupt

    try:
        _profiled(action, visit)
    except KeyboardInterrupt as error:
        return error
    assert left[0], f"the interrupt was lost at {point}"
    return None
