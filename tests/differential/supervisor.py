"""Judges seeds in a child process, so that a crash or a hang costs one seed, and names it."""

import collections
import faulthandler
import multiprocessing

#: A program that takes longer is taken to hang.
MOST_SECONDS = 120


def tallies(tally, seeds):
    """Yields ``(seed, tally(seed))``, or ``(seed, None)`` if the process died on that seed."""
    waiting, context = collections.deque(seeds), multiprocessing.get_context("spawn")
    while waiting:
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=work, args=(tally, list(waiting), sender), daemon=True)
        child.start()
        sender.close()
        try:
            while waiting:
                counts = receiver.recv()
                yield waiting.popleft(), counts
        except EOFError:
            yield waiting.popleft(), None
        child.join()


def work(tally, seeds, sender):
    faulthandler.enable()
    for seed in seeds:
        faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
        sender.send(tally(seed))
    faulthandler.cancel_dump_traceback_later()
