"""``cond``, ``while_loop`` and ``scan``: traces the user's functions and binds the primitives."""
