"""The transforms that users call.

Each flattens its arguments to values, runs the function under a level of the engine, and rebuilds
the results. ``arguments`` does that for derivatives, and ``staging`` for all that make a graph.
"""
