"""Guards: find the Python state that a function can read, and detect or undo changes to it.

A trace is valid only while the globals, closure cells and attributes that it read are unchanged.
"""
