"""All that reads or writes CPython's bytecode, and all else that differs between its versions.

``instructions`` is the one reader of bytecode, and ``assembler`` the one writer. They stay inside
this package, as do the names of opcodes. The rest of dualcast uses:

- ``decode``, which translates a function to one instruction set for all versions, for the lifter;
- ``rewriting``, which inserts the hooks of ``adapt``;
- ``frames``, ``branching``, ``except_clauses`` and ``names``, which answer questions about code;
- ``versions``, which lists the supported versions and how their built-ins differ.
"""
