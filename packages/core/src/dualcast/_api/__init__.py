"""Transforms, the broadcast policy and modules."""
