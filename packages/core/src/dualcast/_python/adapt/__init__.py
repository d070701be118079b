"""Runs code that was written for plain NumPy and ``math`` on traced values, without changing it.

An adapted function is a copy with the same globals, closure cells and defaults, whose bytecode asks
a hook before each call, attribute and operator. So every object is the user's own, every write
lands where it always did, and a helper is adapted when it is called, however it was found.

``assembling`` takes code apart and builds it, ``rewriting`` inserts the hooks, ``running`` is what
they do, and ``counterparts`` has what is called in place of the libraries' functions.
"""

from dualcast._python.adapt.hooks import adapted, require_supported_python

__all__ = ["adapted", "require_supported_python"]
