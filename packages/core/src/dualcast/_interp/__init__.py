"""The four kinds of level (dual, tape, batch, stage) and the graph interpreter."""
