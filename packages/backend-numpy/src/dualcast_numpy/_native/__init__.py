"""Routines as native vector code. ``launch.compile_all`` takes them through these parts in turn:

- ``lowering`` makes ``steps``. It has ``tiling`` cut each kernel up and ``emit`` write its LLVM IR
  with a ``builder``, and leaves matrix products to ``products``.
- ``jit`` has ``codegen`` build the IR, and loads it.
- ``arena`` places the temporaries, and ``script`` writes the steps as words.
- At each call the ``driver`` follows the script, and the ``runtime`` shares tiles among a ``team``.
"""
