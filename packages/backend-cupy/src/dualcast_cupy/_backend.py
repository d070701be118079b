"""The backend object. It loads CuPy only when it is asked for its devices."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcast.extend import BackendError, fork_lock, workgroup
from dualcast_cupy._cublas import product

if TYPE_CHECKING:
    from dualcast_cupy._card import Card

_ALLOCATION_ALIGNMENT = 256


class CuPyBackend(workgroup.WorkGroupBackend):
    """Its devices are in CuPy's order, and its memory is a ``cupy.cuda.MemoryPointer``."""

    name = "cupy"
    dialect = workgroup.CUDA
    replays = True

    def __init__(self) -> None:
        super().__init__()
        self._cards: tuple[Card, ...] | None = None

    @property
    def array_types(self) -> tuple[type, ...]:
        # Nobody can hold one of CuPy's arrays before it is imported.
        kind = getattr(sys.modules.get("cupy"), "ndarray", None)
        return (kind,) if isinstance(kind, type) else ()

    def devices(self) -> Sequence[Card]:
        if self._cards is None:
            with fork_lock:
                self._cards = self._cards or _search()
        return self._cards

    def describe(self, device: Card) -> str:
        return device.description

    def limits(self, device: Card) -> workgroup.Limits:
        return device.limits

    def unwrap(self, array: Any) -> workgroup.Strided:
        pointer, shape, dtype = array.data, array.shape, array.dtype
        card, size = (self._cards or self.devices())[pointer.device_id], dtype.itemsize
        if 0 in shape:  # its pointer may be null
            return self.empty(shape, dtype, card)
        is_aligned = pointer.ptr % size == 0
        if is_aligned and array.flags.c_contiguous:
            return workgroup.Strided(pointer, card, shape, dtype)
        steps = [step if extent > 1 else 0 for extent, step in zip(shape, array.strides)]
        if is_aligned and not any(step % size for step in steps):
            strides = tuple([step // size for step in steps])
            return workgroup.Strided(pointer, card, shape, dtype, strides)
        # One misaligned load would end all work on the card, so these are copied byte by byte.
        raw = workgroup.Strided(pointer, card, (*shape, size), np.dtype(np.uint8), (*steps, 1))
        return workgroup.Strided(self.copy(raw).memory, card, shape, dtype)

    def wrap(self, array: workgroup.Strided) -> Any:
        dtype, pointer, strides = array.dtype, array.memory, array.strides
        if array.offset:
            pointer = pointer + array.offset * dtype.itemsize  # ``+=`` would move it for all owners
        if strides:
            strides = tuple([step * dtype.itemsize for step in strides])
        wrapped = sys.modules["cupy"].ndarray(array.shape, dtype, pointer, strides)
        # CuPy trusts an array without a ``base`` to be aligned, and hands it to cuFFT uncopied.
        return wrapped.view() if pointer.ptr % _ALLOCATION_ALIGNMENT else wrapped

    def multiply(self, a: workgroup.Strided, b: workgroup.Strided, out: workgroup.Strided) -> bool:
        return product(self, a, b, out)

    def compile_plan(self, plan: workgroup.LaunchPlan, device: Card) -> Callable[..., bool] | None:
        from dualcast_cupy._plans import compiled

        return compiled(plan, device)

    def library(self, name: str) -> Callable[..., Any] | None:
        from dualcast_cupy import _library

        return functools.partial(_library.call, self, name) if name in _library.FUNCTIONS else None

    def split_complex(self, array: workgroup.Strided) -> tuple[Any, Any]:
        memory, card, half = array.memory, array.device, np.finfo(array.dtype).dtype
        steps, start = tuple([2 * step for step in array.steps]), 2 * array.offset
        real, imag = (
            workgroup.Strided(memory, card, array.shape, half, steps, start + i) for i in (0, 1)
        )
        return real, imag

    def join_complex(self, real: workgroup.Strided, imag: workgroup.Strided) -> workgroup.Strided:
        card, dtype = real.device, np.promote_types(real.dtype, np.complex64)
        if 0 in real.shape:
            return self.empty(real.shape, dtype, card)
        stack, halves = sys.modules["cupy"].stack, [self.wrap(real), self.wrap(imag)]
        both = self.unwrap(card.run("stack", lambda: stack(halves, len(real.shape))))
        dense = both if both.strides is None else self.copy(both)
        return workgroup.Strided(dense.memory, card, real.shape, dtype)

    def allocate(self, size: int, device: Card) -> Any:
        return device.allocate(size)

    def upload(self, host: np.ndarray[Any, Any], device: Card) -> Any:
        return device.upload(host)

    def download(self, memory: Any, start: int, host: np.ndarray[Any, Any], device: Card) -> None:
        device.download(memory, start, host)

    def build(self, source: str, device: Card) -> bytes:
        return device.build(source)

    def load(self, binary: bytes, names: Sequence[str], device: Card) -> Sequence[Any]:
        return device.load(binary, names)

    def launch(
        self, function: Any, geometry: workgroup.Geometry, arguments: Sequence[Any], device: Card
    ) -> None:
        device.launch(function, geometry, arguments)

    def synchronize(self, device: Card) -> None:
        device.finish()


def _search() -> tuple[Card, ...]:
    try:
        from dualcast_cupy._card import all_cards
    except ImportError as error:
        raise BackendError(
            f"CuPy cannot be loaded: {str(error).strip()}",
            "pip install 'cupy-cuda13x[ctk]', or 'cupy-cuda12x[ctk]' if nvidia-smi shows CUDA 12, "
            "and keep only one of them",
        ) from error
    return all_cards()
