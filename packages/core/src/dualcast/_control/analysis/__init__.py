"""Questions about a graph that its operations answer, whatever its values."""
