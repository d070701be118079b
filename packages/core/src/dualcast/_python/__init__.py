"""The Python front end: the lifter, ``adapt``, and ``math`` on traced numbers.

The lifter turns a scalar Python function, with its branches and loops, into a graph, by abstract
interpretation of its bytecode. So it needs no source, runs none of the user's code, and sees a side
effect before it happens. Whatever it does not model, it refuses with :class:`CannotLift`.

``kernel`` is its entry point and cache. ``interpreter`` runs the decoded bytecode on the abstract
``values``, and ``operations`` has Python's operators and built-ins for those. ``unfused`` and
``standins`` serve a function that is not lifted, and runs as ordinary Python on traced elements.
"""
