"""All that reads or writes CPython's bytecode, and all that differs between its versions."""
