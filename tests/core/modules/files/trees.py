"""What the tests of files share."""

import collections
import dataclasses
import json
import struct

import numpy as np

import dualcast as dc

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Config:
    rate: float
    sizes: tuple


class Holder(dc.Module):
    def __init__(self, **members):
        vars(self).update(members)


def assert_same(found, expected):
    """The same containers, order, types and bits."""
    if isinstance(expected, dict):
        assert isinstance(found, dict)
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, tuple | list):
        assert (type(found).__name__, len(found)) == (type(expected).__name__, len(expected))
        assert getattr(found, "_fields", ()) == getattr(expected, "_fields", ())
        for pair in zip(found, expected):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray | np.generic):
        assert (type(found), found.dtype) == (type(expected), expected.dtype)
        assert (found.shape, found.tobytes()) == (expected.shape, expected.tobytes())
    else:
        assert (type(found), repr(found)) == (type(expected), repr(expected))


def raw_file(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data
