"""Sparse Jacobians, by sparsity detection and graph colouring. ``jacobian.py`` is the entry point.

1. ``recording`` runs the function once, and keeps the steps that it took as a graph.
2. ``rerolling`` turns a Python loop's many small operations in that graph into a few large ones.
3. ``patterns`` finds which inputs each element depends on.
4. ``colouring`` groups the columns that share no row, or the rows that share no column.
5. ``compression`` gives each group one direction of a batched derivative, and reads the entries.

Only this folder needs SciPy, and it is imported only when a sparse Jacobian is asked for.
"""
