"""Modules and their parameters, random draws, and files."""
