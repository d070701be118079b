"""Checks for your own functions and custom rules."""

from dualcast._api.checking import check_grads

__all__ = ["check_grads"]
