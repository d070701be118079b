"""A kernel that copies many arrays into the workspace, or out of it, in one launch.

A graph then works on the copies, whose addresses are fixed, and only this kernel's change.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualcast.extend import workgroup
from dualcast_cupy._card import Card
from dualcast_cupy._driver import PackedLaunch

_THREADS, _PIECE_BYTES = 256, 16 << 10
#: The addresses that a kernel takes. The most is what fits in 4 KB of arguments.
_COUNTS = 8, 32, 128, 500

_SOURCE = """
typedef unsigned long long u64;
struct alignas(16) Wide { u64 low, high; };
struct Addresses { char* of[COUNT]; };
#if __CUDA_ARCH__ >= 700
#define UNCOPIED __grid_constant__  // or each thread would copy the struct, to index it
#else
#define UNCOPIED
#endif

template <class T>
static __device__ inline void copy(T* __restrict__ to, const T* __restrict__ from, u64 bytes) {
  #pragma unroll 4
  for (int i = threadIdx.x; i < (int)(bytes / sizeof(T)); i += THREADS) to[i] = from[i];
}

// A block's piece is five numbers: its array, its first byte there and in the workspace, its
// length, and whether it leaves the workspace.
extern "C" __global__ void __launch_bounds__(THREADS) copy_all(
    const u64* pieces, char* workspace, const UNCOPIED Addresses arrays) {
  const u64* piece = pieces + 5 * blockIdx.x;
  char *outer = arrays.of[piece[0]] + piece[1], *inner = workspace + piece[2];
  char *to = piece[4] ? outer : inner, *from = piece[4] ? inner : outer;
  const u64 bytes = piece[3], alignment = (u64)outer | bytes;
  if (alignment % 16 == 0) copy((Wide*)to, (Wide*)from, bytes);
  else if (alignment % 4 == 0) copy((unsigned*)to, (unsigned*)from, bytes);
  else copy(to, from, bytes);
}
""".replace("THREADS", str(_THREADS))

_kernels: weakref.WeakKeyDictionary[Card, dict[int, Any]] = weakref.WeakKeyDictionary()


class Copied(NamedTuple):
    """One of a plan's given buffers, and the place of its copy in the workspace."""

    number: int
    size: int
    offset: int


class CopyLaunch(PackedLaunch):
    def __init__(self, some: Sequence[Copied], workspace: int, card: Card, *, out: bool) -> None:
        pieces = [
            (i, start, offset + start, min(size - start, _PIECE_BYTES), out)
            for i, (_, size, offset) in enumerate(some)
            for start in range(0, size, _PIECE_BYTES)
        ]
        self._pieces = card.upload(np.array(pieces, np.uint64))
        count = next(count for count in _COUNTS if count >= len(some))
        words = np.array([self._pieces.ptr, workspace, *[0] * count], np.uint64).tobytes()
        changing = {2 + i: copied.number for i, copied in enumerate(some)}
        geometry = workgroup.Geometry(len(pieces), _THREADS)
        super().__init__(_kernel(count, card), geometry, words, 2, changing)


def copies(
    buffers: Sequence[Copied], workspace: int, card: Card, *, out: bool
) -> Iterator[CopyLaunch]:
    for first in range(0, len(buffers), _COUNTS[-1]):
        yield CopyLaunch(buffers[first : first + _COUNTS[-1]], workspace, card, out=out)


def _kernel(count: int, card: Card) -> Any:
    known = _kernels.setdefault(card, {})
    if count not in known:
        (known[count],) = card.load(card.build(_SOURCE.replace("COUNT", str(count))), ["copy_all"])
    return known[count]
