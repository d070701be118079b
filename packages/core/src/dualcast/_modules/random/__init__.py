"""``dualcast.random``: a counter-based generator whose state is a cell."""
