"""Finds the OpenCL devices that can run kernels."""

from __future__ import annotations

import shutil
import sys
import warnings
from collections.abc import Callable, Sequence

import pyopencl as cl

from dualcast import PerformanceWarning
from dualcast.extend import BackendError

_KINDS = {cl.device_type.GPU: "GPU", cl.device_type.ACCELERATOR: "accelerator"}
_KINDS |= {cl.device_type.CPU: "CPU"}
_POCL = (
    "on Debian or Ubuntu, run `sudo apt update && sudo apt install pocl-opencl-icd`; elsewhere, "
    "`conda install -c conda-forge pocl`, with OCL_ICD_VENDORS=$CONDA_PREFIX/etc/OpenCL/vendors"
)
_DRIVERS = f"install your device's OpenCL driver; for the CPU, that is PoCL: {_POCL}"


def kind_of(device: cl.Device) -> str:
    return next((name for bit, name in _KINDS.items() if device.type & bit), "other")


def is_pocl(device: cl.Device) -> bool:
    return device.platform.name == "Portable Computing Language"


def usable_devices() -> list[cl.Device]:
    """GPUs, discrete ones first and then by memory; then accelerators; then CPUs."""
    usable, faults = [], []
    for device in _all_devices():
        if fault := _fault(device):
            faults.append((f"{device.name.strip()} {fault[0]}", fault[1]))
        else:
            usable.append(device)
    if usable:
        return sorted(usable, key=_rank)
    if not faults:
        raise BackendError("no OpenCL driver that has a device is installed", _DRIVERS)
    raise _none_usable(faults)


def those_that_pass(
    devices: Sequence[cl.Device], wrong_results: Callable[[cl.Device], list[str]]
) -> list[cl.Device]:
    """The devices that pass the self-test. It warns if the first choice is not among them."""
    passed, faults = [], []
    for device in devices:
        try:
            if wrong := wrong_results(device):
                driver = f"{device.platform.name} {device.driver_version}"
                raise BackendError(
                    f"{device.name.strip()} ({driver}) computes wrongly: {', '.join(wrong)}",
                    f"update that driver, or use PoCL on the CPU: {_POCL}",
                )
            passed.append(device)
        except BackendError as error:
            faults.append((error.cause, error.fix))
    if not passed:
        raise _none_usable(faults)
    if passed[0] is not devices[0]:
        message = f"{faults[0][0]}. So 'opencl' is {passed[0].name.strip()}."
        warnings.warn(message, PerformanceWarning, stacklevel=1)
    return passed


def _none_usable(faults: Sequence[tuple[str, str]]) -> BackendError:
    causes, fixes = ("; ".join(dict.fromkeys(texts)) for texts in zip(*faults))
    return BackendError(f"no OpenCL device is usable: {causes}", fixes)


def _all_devices() -> list[cl.Device]:
    # Having no platform, or no device on one, is an error in OpenCL.
    absent = cl.status_code.PLATFORM_NOT_FOUND_KHR, cl.status_code.DEVICE_NOT_FOUND
    devices, failure = [], None
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        platforms, failure = [], error
    for platform in platforms:
        try:
            devices += platform.get_devices()
        except cl.Error as error:  # one broken driver must not hide the others
            failure = error
    if not devices and failure and failure.code not in absent:
        raise BackendError(f"the OpenCL driver failed: {failure}", _DRIVERS) from failure
    return devices


def _rank(device: cl.Device) -> tuple[int, bool, int]:
    kind = [*_KINDS.values(), "other"].index(kind_of(device))
    return kind, bool(device.host_unified_memory), -device.global_mem_size if kind == 0 else 0


def _fault(device: cl.Device) -> tuple[str, str] | None:
    """Why a device cannot be used, and the fix."""
    if not device.available or not device.compiler_available:
        return "is offline or has no compiler", "check its driver with clinfo"
    if device.version.split()[1] in ("1.0", "1.1") or device.profile != "FULL_PROFILE":
        return "lacks the full profile of OpenCL 1.2", "install a newer driver"
    if not is_pocl(device) or kind_of(device) != "CPU":
        return None
    if device.version.endswith("-generic") and "x86" in device.version:
        return (
            f"is newer than the compiler in PoCL {device.driver_version}, which can build nothing "
            "for it",
            f"install a newer PoCL: {_POCL}",
        )
    # Without a linker, PoCL ends the process at the first launch.
    if sys.platform != "win32" and shutil.which("ld") is None:
        return "needs the linker ld, which is not on PATH", "install binutils, or put ld on PATH"
    return None
