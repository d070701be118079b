"""Compiles routines to native vector code with LLVM, and runs them on a pool of threads.

``launch.compile_all`` takes a routine through these stages:

1. ``lowering`` turns each leaf into tasks (see ``steps``). For a kernel, ``tiling`` chooses the
   tiles and ``emit`` writes LLVM IR with a ``builder``. Matrix products go to ``products``.
   ``inlining`` then merges each long loop of small tasks into one task.
2. ``jit`` has ``codegen`` compile the IR, and loads the object code.
3. ``arena`` plans the memory of the temporaries, and ``script`` encodes the steps as bytecode.
4. At each call, the ``driver`` interprets that script, and the ``runtime`` hands out each task's
   tiles to the ``thread_team``.
"""
