"""The parts of SciPy that accept traced arrays. SciPy is never imported for them."""
