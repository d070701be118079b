"""The backend object. It loads pyopencl only when it is asked for its devices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcast.extend import BackendError, fork_lock, workgroup
from dualcast_opencl._driver_caches import avoid_unwritable_caches
from dualcast_opencl._self_test import wrong_results

if TYPE_CHECKING:
    from dualcast_opencl._device import Device


class OpenCLBackend(workgroup.WorkGroupBackend):
    """``masks`` override fields of each device's limits, so that tests can mimic another device."""

    name = "opencl"
    dialect = workgroup.OPENCL
    replays = True

    def __init__(self, **masks: Any) -> None:
        super().__init__()
        self._masks = masks
        self._devices: tuple[Device, ...] | None = None

    def devices(self) -> Sequence[Device]:
        if self._devices is None:
            with fork_lock:
                self._devices = self._devices or self._search()
        return self._devices

    def _search(self) -> tuple[Device, ...]:
        avoid_unwritable_caches()
        try:
            from dualcast_opencl._device import Device
            from dualcast_opencl._search import those_that_pass, usable_devices
        except ImportError as error:
            raise BackendError(
                f"pyopencl cannot be loaded: {error}",
                "pip install pyopencl, with your device's OpenCL driver or, for the CPU, "
                "pocl-binary-distribution",
            ) from error
        # The self-test has a Device of its own, whose context is freed afterwards.
        trusted = those_that_pass(usable_devices(), lambda found: wrong_results(Device(found, {})))
        return tuple(Device(found, self._masks) for found in trusted)

    def describe(self, device: Device) -> str:
        return device.description

    def limits(self, device: Device) -> workgroup.Limits:
        return device.limits

    def allocate(self, size: int, device: Device) -> Any:
        return device.allocate(size)

    def upload(self, host: np.ndarray[Any, Any], device: Device) -> Any:
        return device.upload(host)

    def download(self, memory: Any, start: int, host: np.ndarray[Any, Any], device: Device) -> None:
        device.download(memory, start, host)

    def build(self, source: str, device: Device) -> bytes:
        return device.build(source)

    def load(self, binary: bytes, names: Sequence[str], device: Device) -> Sequence[Any]:
        return device.load(binary, names)

    def launch(
        self, function: Any, geometry: workgroup.Geometry, arguments: Sequence[Any], device: Device
    ) -> None:
        device.launch(function, geometry, arguments)

    def synchronize(self, device: Device) -> None:
        device.finish()
