"""Runs code that was written for plain NumPy and ``math`` on traced values, without changing it.

An adapted function is a copy with the same globals, closure cells and defaults, whose bytecode asks
a hook before each call, attribute and operator. So every object is the user's own, every write
lands where it always did, and a helper is adapted when it is called, however it was found.

``_base.bytecode.rewriting`` inserts the hooks, ``hooks`` implements them, and ``counterparts`` has
the functions that are called in place of the libraries' own.
"""
