"""Builds CUDA source with g++, and runs its kernels on the CPU under the checks of threads.cpp."""

import ctypes
import functools
import hashlib
import itertools
import pickle
import re
import subprocess
import tempfile
import threading
from pathlib import Path

HERE = Path(__file__).parent
#: Binaries from another version of these files must not come out of a cache.
VERSION = hashlib.sha256(
    b"".join((HERE / name).read_bytes() for name in ("kernel.h", "threads.cpp", "shim.py"))
).hexdigest()[:8]
READS, WRITES = -1, -2
CONSTANT, GLOBAL, SHARED = range(3)

_CHECKS = "thread,bounds,shift,signed-integer-overflow,integer-divide-by-zero,float-cast-overflow"
_COMMON = ["g++", "-std=c++17", "-shared", "-fPIC", "-pipe", "-fno-exceptions", "-w"]
_KERNEL = re.compile(r'extern "C" __global__ void (?:__launch_bounds__\((\d+)\) )?(\w+)\(')
_folder = tempfile.TemporaryDirectory(prefix="dualcast-shim-")
_numbers = itertools.count()
_one_at_a_time = threading.Lock()


class Fault(AssertionError):
    """On a GPU, this would be a crash or a wrong number."""


def _new_path():
    return Path(_folder.name, f"{next(_numbers)}.so")


def _run(*command, text=None):
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    if done.returncode:
        raise Fault(f"{command[0]} failed:\n{done.stderr}\n{text or ''}")
    return done.stdout


@functools.cache
def _threads():
    path = _new_path()
    _run(*_COMMON, "-O2", "-Wl,-soname,threads.so", HERE / "threads.cpp", "-o", path)
    library = ctypes.CDLL(str(path))
    library.shim_launch.restype = ctypes.c_char_p
    return path, library


def built(source):
    """A binary for ``Program``."""
    path = _new_path()
    entries = "".join(f"\nENTRY({name})" for _, name in _KERNEL.findall(source))
    _run(
        *(*_COMMON, "-O0", "-ffp-contract=off", "-include", HERE / "kernel.h"),
        *(f"-fsanitize={_CHECKS}", "--param=tsan-instrument-func-entry-exit=0", "-nostdlib"),
        *("-o", path, "-x", "c++", "-", "-x", "none", _threads()[0], "-lm", "-lc"),
        text=source + entries,
    )
    return pickle.dumps((source, path.read_bytes(), _run("nm", "-SC", "--defined-only", path)))


class Program:
    def __init__(self, binary):
        self.source, code, symbols = pickle.loads(binary)
        path, _ = _new_path(), _threads()
        path.write_bytes(code)
        self.library = ctypes.CDLL(str(path))
        path.unlink()
        self.bounds = {name: int(most or 1024) for most, name in _KERNEL.findall(self.source)}
        found = re.findall(r"^(\w+) (\w+) \w (.+)$", symbols, re.MULTILINE)
        self.symbols = {name: (int(start, 16), int(size, 16)) for start, size, name in found}


class Kernel:
    def __init__(self, program, name):
        self.program, self.name, self.most_threads = program, name, program.bounds[name]
        self._entry = ctypes.cast(program.library[f"{name}_entry"], ctypes.c_void_p)
        listed = ctypes.cast(program.library[f"{name}_parameters"], ctypes.POINTER(ctypes.c_long))
        #: For each, its size, or ``READS`` or ``WRITES`` for a pointer.
        self.parameters = list(itertools.takewhile(bool, listed))
        base = self._entry.value - program.symbols[f"{name}_entry"][0]
        self._shared = [
            (base + start, size, SHARED)
            for symbol, (start, size) in program.symbols.items()
            if symbol.startswith(f"{name}::")
        ]

    def __call__(self, blocks, threads, arguments, memory):
        """Run on the bytes of each argument. ``memory`` lists (address, size, kind) of arrays."""
        values = (ctypes.c_char_p * len(arguments))(*arguments)
        fields = [field for region in (*self._shared, *memory) for field in (*region, 0)]
        regions = (ctypes.c_size_t * len(fields))(*fields)
        with _one_at_a_time:
            launch = _threads()[1].shim_launch
            fault = launch(self._entry, values, blocks, threads, regions, len(fields) // 4)
        if fault:
            lines = enumerate(self.program.source.splitlines(), 1)
            text = "\n".join(f"{number:4} {line}" for number, line in lines)
            raise Fault(f"in {self.name}<<<{blocks}, {threads}>>>, {fault.decode()}\n{text}")
