"""Mixing pandas and xarray objects with traced values. Results keep their labels and semantics.

Neither library is imported: an object of theirs proves that the user has done so.

xarray can hold any array that follows NumPy's protocols, so it holds a traced one and does all
the work itself (``xarray_objects``). pandas cannot, so a :class:`TracedPandas` stands in for its
objects. pandas still decides all that concerns labels, by running each operation on placeholders
and on arrays of positions. The traced values are then gathered from those positions.
"""
