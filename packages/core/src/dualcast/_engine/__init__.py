"""Runs each primitive through the transforms that are active.

Read ``levels``, ``ops/chain``, ``dual`` and ``tape`` first: they are the whole of forward and
reverse mode.
"""
