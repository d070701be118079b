"""Sparse Jacobians, in four steps.

``recording`` runs the function once, and keeps the steps that it took as a graph. ``rolling`` turns
a Python loop's many small operations in that graph into a few large ones. ``patterns`` follows
which inputs each element depends on. ``colouring`` groups the columns that share no row, or the
rows that share no column, and ``compressing`` gives each group one lane of a pass over the graph.

Only this folder needs SciPy, and it is imported only when a sparse Jacobian is asked for.
"""
