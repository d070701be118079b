"""The forms in which users hold an array. Each makes one from a clean matrix."""

import numpy as np

CLEAN = np.random.default_rng(0).uniform(0.5, 2, (4, 4)) + 3 * np.eye(4)


def unaligned(x):
    result = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    result[...] = x
    return result


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def swapped(x):
    return x.astype(x.dtype.newbyteorder())


def mapped(x):
    result = np.memmap("x.bin", x.dtype, "w+", offset=3, shape=x.shape, order="F")
    result[...] = x
    return result


def loaded(x):
    np.save("x.npy", x)
    return np.load("x.npy", mmap_mode="r")


def field(x, before):
    table = np.zeros(x.shape, [("id", before), ("x", x.dtype)])
    table["x"] = x
    return table["x"]


class Subclass(np.ndarray):
    pass


#: The same numbers in other memory.
LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "stepped": lambda x: np.repeat(x, 3, -1)[..., ::3],
    "swapped": swapped,
    "swapped fortran": lambda x: np.asfortranarray(swapped(x)),
    "unaligned": unaligned,
    "read-only": read_only,
    "repeated rows": lambda x: np.broadcast_to(x[0], x.shape),
    "one element": lambda x: np.broadcast_to(x.flat[0], x.shape),
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(x.ravel(), x.shape[1])[: len(x)],
    "memmap": mapped,
    "loaded": loaded,
    "loaded swapped": lambda x: loaded(swapped(x)),
    "field": lambda x: field(x, "i8"),
    "packed field": lambda x: field(x, "S3"),
    "subclass": lambda x: x.view(Subclass),
}
FLOATS = {
    "float16": lambda x: x.astype(np.float16),
    "longdouble": lambda x: x.astype(np.longdouble),
    "swapped float32": lambda x: swapped(x.astype(np.float32)),
}
INTEGERS = {
    "int8": lambda x: x.astype(np.int8),
    "swapped uint16": lambda x: swapped(x.astype(np.uint16)),
    "longlong": lambda x: x.astype(np.longlong),
    "bool": lambda x: x > 1,
    "bool from bytes": lambda x: ((x > 1) * np.uint8(254)).view(bool),
}
#: Not arrays, but NumPy takes them as operands.
CONSTANTS = {"list": np.ndarray.tolist}


def cleaned(x):
    """The same numbers in a new, plain array in C order."""
    x = np.asarray(x)
    return x != 0 if x.dtype == bool else np.array(x, x.dtype.newbyteorder("="), order="C")
