"""The lifter's abstract interpreter: instructions, calls, loops, and the merging of paths."""
