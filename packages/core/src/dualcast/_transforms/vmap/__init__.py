"""``vmap``, and its checks of what can be mapped."""
