"""The transforms that differentiate, hand-made dual numbers, and ``check_grads``."""
