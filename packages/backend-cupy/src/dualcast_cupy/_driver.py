"""Kernel launches whose arguments are packed once, through the CUDA driver's own functions.

CuPy packs a kernel's arguments anew at each launch, and cannot change those of a graph's node.
"""

from __future__ import annotations

import ctypes
import functools
import operator
import sys
from collections.abc import Sequence
from ctypes import POINTER, byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from cupy import cuda

from dualcast.extend import workgroup

_CAPTURE_INVALIDATED = 901


@functools.cache
def library() -> Any:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _check(status: int) -> None:
    if status:
        raise cuda.driver.CUDADriverError(status)


class NodeParameters(ctypes.Structure):
    """``CUDA_KERNEL_NODE_PARAMS_v2``."""

    _fields_ = (
        ("function", c_void_p),
        ("grid_block_and_shared_bytes", c_uint * 7),
        ("arguments", c_void_p),
        ("unused", c_void_p * 3),
    )


class PackedLaunch:
    """A kernel with its arguments, of which some addresses change from one call to the next.

    Only one thread may use it at a time.

    Args:
        words: the kernel's pointers, and then its struct, as 64-bit words.
        pointers: how many of those are pointers.
        changing: for each word that changes, its index among the addresses of a call.
    """

    def __init__(
        self,
        function: Any,
        geometry: workgroup.Geometry,
        words: bytes,
        pointers: int,
        changing: dict[int, int],
    ) -> None:
        self._function = function  # it keeps its program loaded
        self._words = (c_uint64 * (len(words) // 8)).from_buffer_copy(words)
        start, count = ctypes.addressof(self._words), min(pointers + 1, len(self._words))
        self._arguments = (c_void_p * count)(*range(start, start + 8 * count, 8))
        sizes = geometry.groups, 1, 1, geometry.group_size, 1, 1, 0
        self._head = c_void_p(function.ptr), *sizes
        node = NodeParameters(function.ptr, sizes, ctypes.addressof(self._arguments))
        self._node_parameters, self._node = byref(node), c_void_p()
        self.changes, self._changing = bool(changing), [*changing.items()]
        self._own = operator.itemgetter(*changing.values() or [slice(0)])
        #: The addresses that the graph's node has.
        self._in_graph = None

    def launch(self, stream: int, addresses: Sequence[int]) -> None:
        self._write(addresses)
        _check(library().cuLaunchKernel(*self._head, c_void_p(stream), self._arguments, None))

    def capture(self, stream: int, addresses: Sequence[int]) -> None:
        """Launch it on a stream that is being captured, and note the node that this makes."""
        self.launch(stream, addresses)
        if self.changes:
            status, last, count = c_int(), POINTER(c_void_p)(), c_size_t()
            found = byref(status), None, None, byref(last), byref(count)
            _check(library().cuStreamGetCaptureInfo_v2(c_void_p(stream), *found))
            if count.value != 1:
                raise cuda.driver.CUDADriverError(_CAPTURE_INVALIDATED)
            self._node = c_void_p(last[0])

    def update(self, graph: c_void_p, addresses: Sequence[int]) -> None:
        """Give these addresses to its node in an executable graph, for later launches of that."""
        if (own := self._own(addresses)) != self._in_graph:
            self._in_graph = None  # in case of Ctrl-C
            self._write(addresses)
            change = library().cuGraphExecKernelNodeSetParams_v2
            _check(change(graph, self._node, self._node_parameters))
            self._in_graph = own

    def _write(self, addresses: Sequence[int]) -> None:
        words = self._words
        for word, index in self._changing:
            words[word] = addresses[index]
