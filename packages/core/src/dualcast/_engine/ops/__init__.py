"""The primitives, each with its one rule."""
