"""Loop nests: branches, loops, in-place writes and scalar code as one native function.

For a backend that compiles nests, a graph goes through these steps:

1. Before simplification, ``marking`` replaces control flow with the primitives of ``nest_ops``, and
   ``tapes`` gives each reversed ``while`` loop a tape.
2. After it, ``sparse_writes`` finds the sums and updates that touch few elements, and
   ``outlining`` moves all that needs sequential code into ``nest`` nodes. Inside those,
   ``scheduling`` puts reads before writes, and leaves array work to kernels, in *segments*.
3. ``lowering`` turns a ``nest`` node into the statements of ``_ir/nest.py``. It writes them with
   ``code`` and ``arrays``, decides with ``ownership`` what may be overwritten, and takes
   single operations from ``registers``, ``sequential`` and ``linalg``.
"""
