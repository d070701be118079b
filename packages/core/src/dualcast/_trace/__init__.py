"""Levels, the handles that users hold, and state cells."""
