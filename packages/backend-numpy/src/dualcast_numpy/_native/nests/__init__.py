"""Compiles a routine's ``Nest`` as one function.

``function`` writes its LLVM IR, which LLVM optimises in full. ``escapes`` is the Python that it
calls back: for a library, for an error's report, and for more tape.
"""
