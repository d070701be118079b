"""Python's operators, conversions and ``math`` functions on the lifter's abstract values."""
