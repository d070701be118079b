"""``strict``: finds the operation that makes a NaN, or whose derivative is only a convention.

``operations`` follows each of the user's operations with a check for NaN, and with marks at the
places where a convention could apply. Marks are primitives, so every transform and kernel keeps
them. Whether a convention does apply depends on what is differentiated, and on whether the value is
used. So ``recording`` records a differentiated function's steps, and ``conventions`` goes through
them again when their values are known.
"""
