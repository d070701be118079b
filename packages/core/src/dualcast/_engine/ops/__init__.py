"""The primitives. Each has one derivative rule, which serves forward and reverse mode."""
