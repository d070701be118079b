"""Runs each primitive through the transforms that are active: levels, handles and their rules."""
