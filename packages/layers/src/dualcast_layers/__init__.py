"""Layers, losses and optimisers for dualcast."""
