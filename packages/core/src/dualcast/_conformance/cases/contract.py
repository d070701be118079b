"""The protocol's promises about arrays: transfers, copies, and memory that is never shared."""

from __future__ import annotations

import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from dualcast._base.errors import BackendError, DTypeError
from dualcast._conformance import samples
from dualcast._conformance.case import CaseGroup, DeviceUnderTest, compare, require
from dualcast._conformance.program_checks import raises
from dualcast._transforms.derivatives.grad import grad
from dualcast._transforms.jit.jit import jit
from dualcast._transforms.tree_tools import to_device, to_numpy

CASES = CaseGroup("contract")


@CASES.case(quick=True)
def transfers(target: DeviceUnderTest) -> None:
    """Every dtype that the device claims comes back bit for bit, with or without elements."""
    for dtype in (dtype for dtype in samples.DTYPES if dtype in target.dtypes):
        edges = samples.edges(dtype)
        for x in (edges, edges[1].reshape(()), edges[:0].reshape(2, 0), np.stack([edges] * 2).T):
            what = f"a {dtype} array of shape {x.shape}, sent to the device and back,"
            compare(what, np.asarray(to_numpy(target.put(np.asarray(x)))), np.asarray(x))


@CASES.case(quick=True)
def own_methods(target: DeviceUnderTest) -> None:
    backend, device, original = target.backend, target.device, samples.values(np.float32, 3, 4)
    target.require(original.dtype)
    source = original.copy()
    array = backend.from_numpy(source, device)
    source[...] = 0
    compare("from_numpy, once its argument has changed,", backend.to_numpy(array), original)
    require(backend.device_of(array) == device, "device_of is not the device given to from_numpy")
    found = backend.type_of(array)
    require(found == (original.shape, original.dtype), f"type_of a float32[3, 4] is {found}")
    copy = backend.copy(array)
    compare("copy", backend.to_numpy(copy), original)
    shared = np.shares_memory(backend.to_numpy(copy), backend.to_numpy(array))
    require(not shared, "copy shares memory with its argument")
    backend.synchronize(device)


@CASES.case(quick=True)
def results_are_new(target: DeviceUnderTest) -> None:
    """Results share no memory with the inputs, each other, or the results of later calls."""

    def several(x: Any) -> tuple[Any, ...]:
        square = x * x
        return x, square, square, x[::-1], square.reshape(2, -1)

    first, compiled = samples.values(np.float32, 6000), jit(several)
    x = target.put(first)
    outs = compiled(x)
    again = compiled(outs[1])
    for _ in range(3):  # their memory goes back to any pool, and is used again
        compiled(target.put(-first))
    for name, found, source in [("the first", outs, first), ("the second", again, first * first)]:
        for out, expected in zip(found, several(source)):
            compare(f"after later calls, a result of {name} call", target.get(out), expected)
    compare("after the calls, the input", target.get(x), first)
    if target.place is None or target.place.native:
        for a, b in itertools.combinations([target.memory(y) for y in (x, *outs, *again)], 2):
            require(not np.shares_memory(a, b), "two of the results and the input share memory")
    else:  # a DeviceArray may share memory, as long as no write reveals it
        outs[0][:], outs[1][:] = 0, 0
        compare("after a write to a result, the input", target.get(x), first)
        compare("after a write to a result, another", target.get(outs[2]), first * first)


@CASES.case()
def threads(target: DeviceUnderTest) -> None:
    slope = jit(grad(lambda x: np.sum(x * x)))
    inputs = [samples.values(np.float32, 5000, seed=seed) for seed in range(12)]
    with ThreadPoolExecutor(4) as pool:
        outs = list(pool.map(lambda x: target.get(slope(target.put(x))), inputs))
    for x, out in zip(inputs, outs):
        compare("a gradient from one of four threads", out, 2 * x)


@CASES.case(quick=True)
def refusals(target: DeviceUnderTest) -> None:
    """An unsupported operation raises, and does not fall back to the host or lose precision."""
    x = target.put(np.ones(3, np.float32))
    raises(ValueError, "broadcast", jit(np.add), x, target.put(np.ones(4, np.float32)))
    if target.place is not None:
        raises(BackendError, target.place.name, jit(np.add), x, np.arange(3, dtype=np.float32))
        for dtype in set(samples.DTYPES) - target.dtypes:
            raises(DTypeError, dtype.name, to_device, np.ones(3, dtype), target.name)
