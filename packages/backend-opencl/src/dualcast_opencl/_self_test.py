"""A self-test: one small kernel that checks the IEEE arithmetic that generated code relies on.

It asks only for what OpenCL 1.2 requires, and so for no subnormals and no exact division.
"""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING

import numpy as np

from dualcast.extend import disk_cache, workgroup

if TYPE_CHECKING:
    from dualcast_opencl._device import Device

#: They are read from memory, so that the compiler cannot constant-fold the checks.
_INPUTS = {"minus_two": -2, "three": 3, "minus_zero": -0.0, "inf": np.inf, "nan_": np.nan}
_INPUTS |= {"huge": 2.0**60, "trips": 70_000}
#: What is wrong if a condition fails. ``T`` is a float type, and ``bits`` gives its bits.
_PROMISES = {
    "(-2)**3 is not -8": "fabs(pow(minus_two, three) + 8) < (T)0.01f",
    "rint or copysign is wrong": "copysign(rint(three / 2 + (T)0.25f), minus_zero) == -2",
    "-0.0 + 0.0 is not 0.0": "bits(minus_zero + (T)0) == 0",
    "-0.0 loses its sign": "bits(minus_zero * three) != 0 && bits(three > 0 ? -(T)0 : 0) != 0",
    "NaN equals itself": "nan_ != nan_",
    "inf * 0 is 0": "bits(fabs(inf * (T)0)) != 0",
    "sums are reordered": "(three + huge) - huge == 0",
    "a long loop stops early": "counted == 3 * trips",
}
_FUNCTION = """
#define T {kind}
#define bits as_{bits}
void check_{kind}(__global const float* inputs, __global uchar* kept) {{
  const T {inputs};
  T counted = 0;
  for (T left = trips; left > 0; left -= 1) counted += three;
  {checks}
}}
#undef T
#undef bits
"""
_BITS = {"float": "uint", "double": "ulong"}

#: The keys that have passed in this process, which may have no disk cache.
_passed: set[str] = set()


def wrong_results(device: Device) -> list[str]:
    """What the device computes wrongly. A pass is remembered for the device and its driver."""
    source = _source(["float", "double"] if device.limits.float64 else ["float"])
    key = hashlib.sha256(f"{device.limits.identity}{_INPUTS}{source}".encode()).hexdigest()
    if key not in _passed and not disk_cache.read(key):
        if wrong := [fault for fault, kept in zip(_PROMISES, _run(source, device)) if not kept]:
            return wrong
        disk_cache.write(key, b"passed")
    _passed.add(key)
    return []


def _source(kinds: list[str]) -> str:
    inputs = ", ".join(f"{name} = inputs[{i}]" for i, name in enumerate(_INPUTS))
    checks = " ".join(f"kept[{i}] &= {test};" for i, test in enumerate(_PROMISES.values()))
    return "\n".join(
        [
            workgroup.OPENCL.prelude,
            workgroup.OPENCL.float64_prelude if "double" in kinds else "",
            *(_FUNCTION.format(kind=k, bits=_BITS[k], inputs=inputs, checks=checks) for k in kinds),
            "__kernel void check(__global const float* inputs, __global uchar* kept) {",
            f"for (int i = 0; i < {len(_PROMISES)}; i++) kept[i] = 1;",
            *(f"check_{kind}(inputs, kept);" for kind in kinds),
            "}",
        ]
    )


def _run(source: str, device: Device) -> bytes:
    """A byte for each promise, which is 1 if it was kept."""
    (kernel,) = device.load(device.build(source), ["check"])
    kept = np.zeros(len(_PROMISES), np.uint8)
    memory = [device.upload(np.array([*_INPUTS.values()], np.float32)), device.upload(kept)]
    device.launch(kernel, workgroup.Geometry(1, 1), memory)
    device.download(memory[1], 0, kept)
    return kept.tobytes()
