"""The lifter's abstract interpreter of bytecode."""
