"""Static analyses of graphs: dependence on operands, independence along an axis, linearity."""
