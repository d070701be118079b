"""Stand-ins for CuPy's functions on cuSOLVER and cuFFT, with the real ones' signatures."""

import inspect

import cupy
import cupyx
import numpy as np

from backend_cupy.machine import require

NAMES = {
    "linalg": ("solve", "inv", "det", "slogdet", "cholesky", "eigh", "eigvalsh", "svd", "qr"),
    "fft": ("fft", "ifft", "rfft", "irfft"),
}


def replacements(machine, on_gpu, memory_of):
    """For each of CuPy's modules, the names to replace."""

    def stand_in(module, name):
        signature = inspect.signature(getattr(getattr(cupy, module), name))

        def function(*arrays, **keywords):
            signature.bind(*arrays, **keywords)
            for array in arrays:
                machine.use(array.data.ptr, 1, writes=False)
            # CuPy's solve does not broadcast, and by default nothing raises.
            require(len({array.shape[:-1] for array in arrays}) == 1, "the shapes differ")
            require(cupyx.geterr()["linalg"] == "raise", "a failure would be ignored")
            if module == "fft":  # CuPy 14.2 copies only what it knows to be a view
                (x,) = arrays
                is_copied = x.base is not None or not x.flags.c_contiguous
                pair = np.result_type(x.dtype, np.complex64).itemsize
                require(is_copied or x.data.ptr % pair == 0, "cuFFT is given a misaligned pointer")
            machine.note(name)
            outs = getattr(getattr(np, module), name)(*map(memory_of, arrays), **keywords)
            if name == "svd" and isinstance(outs, tuple):
                return tuple(on_gpu(x.T).T for x in outs)  # CuPy gives transposed views
            if name == "eigh":  # cuSOLVER has its own signs and phases
                outs = outs[0], outs[1] * (1j if outs[1].dtype.kind == "c" else -1)
            return tuple(map(on_gpu, outs)) if isinstance(outs, tuple) else on_gpu(outs)

        return function

    return [
        (getattr(cupy, module), {name: stand_in(module, name) for name in names})
        for module, names in NAMES.items()
    ]
