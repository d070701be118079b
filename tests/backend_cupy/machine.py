"""A stand-in for a machine with two GPUs, under the real CuPy.

CuPy's arrays, views, operators, pointers and errors need no GPU, so those are CuPy's own. The calls
that would reach the driver are replaced here, with the same signatures. They use host memory and
the g++ shim, and they refuse what CUDA refuses or leaves undefined.
"""

import bisect
import collections
import contextlib
import ctypes
import itertools
import threading
import weakref

import cupy
import numpy as np
from cupy.cuda import nvrtc, runtime

from backend_cupy import shim
from backend_cupy.shim import Fault

CARDS = 2
NVRTC = {name: getattr(nvrtc, name) for name in ("createProgram", "compileProgram", "getCUBIN")}


def require(condition, complaint):
    if not condition:
        raise Fault(complaint)


def driver_error(status, text):
    """Its constructor would ask the driver for the text."""
    kind = cupy.cuda.driver.CUDADriverError
    error = kind.__new__(kind, text)
    error.status = status
    return error


def at(address, count, dtype=np.uint8):
    size = count * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype)


class Block:
    """An allocation. It starts as large numbers, which spoil any result that they reach."""

    FILL = 0x7B

    def __init__(self, size, card):
        self._memory = np.full(size + 1024, self.FILL, np.uint8)
        self.start, self.size, self.card = -(-self._memory.ctypes.data // 512) * 512, size, card
        #: The stream that last wrote it, and how often that had been waited for.
        self.writer = None


class Stream:
    def __init__(self, ptr):
        self.ptr, self.waits, self.capturing = ptr, 0, False
        #: Copies to the host arrive only when the stream is waited for.
        self.arrivals = []

    def synchronize(self):
        self.waits += 1
        while self.arrivals:
            address, contents = self.arrivals.pop()
            at(address, len(contents))[:] = contents

    def is_capturing(self):
        return self.capturing


class _Current(threading.local):
    card, stream = 0, 0


class Machine:
    def __init__(self):
        self.current = _Current()
        #: Bytes on each card, and the most that it has room for.
        self.used, self.room = [0] * CARDS, 1 << 32
        #: For each launch and product, its name, card and stream.
        self.log = collections.deque(maxlen=1000)
        #: Sources that g++ has built. Whoever gives them to NVRTC takes them out.
        self.built = []
        #: The nodes so far of each stream that is being captured, and the kernels by their handles.
        self.captures, self.functions = {}, weakref.WeakValueDictionary()
        self._streams, self._starts, self._blocks, self._sources = {}, [], {}, {}
        self._stream_numbers, self._lock = itertools.count(100), threading.RLock()

    def replacements(self):
        """For each of CuPy's modules, the names to replace."""

        def own(*names):
            return {name: getattr(self, name) for name in names}

        devices = own("getDeviceCount", "getDeviceProperties", "getDevice", "setDevice")
        classes = {"Module": lambda: Module(self), "Stream": self._new_stream}
        return [
            (runtime, devices | own("deviceSynchronize", "memcpyAsync")),
            (nvrtc, own(*NVRTC)),
            (cupy.cuda, own("get_current_stream") | classes),
        ]

    # Devices and streams.

    def getDeviceCount(self):
        return CARDS

    def getDeviceProperties(self, device):
        name = f"Simulated GPU {shim.VERSION}".encode()
        # As on an H100, so that kernels and their geometry are those that it would get.
        sizes = {"totalGlobalMem": 80 << 30, "multiProcessorCount": 132}
        return {"name": name, "major": 9, "minor": 0, **sizes}

    def getDevice(self):
        return self.current.card

    def setDevice(self, device):
        if device not in range(CARDS):
            raise runtime.CUDARuntimeError(101)
        self.current.card = device

    def deviceSynchronize(self):
        require(not self.captures, "a wait for the card would spoil a capture")
        for (card, *_), stream in list(self._streams.items()):
            if card == self.current.card:
                stream.synchronize()

    def get_current_stream(self, device_id=-1):
        pointer = self.current.stream
        thread = threading.get_ident() if pointer == runtime.streamPerThread else 0
        card = self.current.card if device_id == -1 else device_id
        return self._streams.setdefault((card, pointer, thread), Stream(pointer))

    def _new_stream(self, non_blocking=False):
        block = self.using(stream=(number := next(self._stream_numbers)))
        block.ptr = number
        return block

    def queue(self, stream, name, work):
        """Do some work now, or make it a node if its stream is being captured."""
        if stream in self.captures:
            self.captures[stream].append(work)
            return
        require(stream == self.current.stream, f"a {name} is not on the current stream")
        self.note(name)
        work()

    @contextlib.contextmanager
    def using(self, **settings):
        """Make a ``card`` or a ``stream`` current in this thread."""
        before = dict(vars(self.current))
        vars(self.current).update(settings)
        try:
            yield self.get_current_stream()
        finally:
            vars(self.current).clear()
            vars(self.current).update(before)

    # Memory.

    def allocate(self, size):
        card = self.current.card
        if not size:
            return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(0, 0, None, card), 0)
        if self.used[card] + size > self.room:
            raise cupy.cuda.memory.OutOfMemoryError(size, self.used[card])
        block = Block(size, card)
        with self._lock:
            self.used[card] += size
            self._blocks[block.start] = weakref.ref(block)
            bisect.insort(self._starts, block.start)
        weakref.finalize(block, self._free, block.start, size, card).atexit = False
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(block.start, size, block, card), 0)

    def _free(self, start, size, card):
        with self._lock:
            self.used[card] -= size
            del self._starts[bisect.bisect_left(self._starts, start)], self._blocks[start]

    def block_at(self, address):
        with self._lock:
            place = bisect.bisect_right(self._starts, address)
            block = self._blocks[self._starts[place - 1]]() if place else None
        return block if block and address < block.start + block.size else None

    def use(self, address, size, writes):
        """The block that holds some bytes, which work on the current stream is about to use."""
        block = self.block_at(address)
        require(block and address + size <= block.start + block.size, "no allocation holds this")
        require(block.card == self.current.card, "the memory is not on the current device")
        stream = self.get_current_stream()
        if block.writer and block.writer[0] is not stream:
            require(block.writer[0].waits > block.writer[1], "another stream may still write this")
        if writes:
            block.writer = stream, stream.waits
        return block

    def memcpyAsync(self, dst, src, size, kind, stream):
        queue = self.get_current_stream()
        require(stream == queue.ptr, "a copy is not on the current stream")
        require(not queue.capturing, "a graph would hold an address on the host")
        if kind == runtime.memcpyDeviceToDevice:
            self.use(src, size, writes=False)
        if kind in (runtime.memcpyHostToDevice, runtime.memcpyDeviceToDevice):
            self.use(dst, size, writes=True)
            at(dst, size)[:] = at(src, size)
        else:
            require(kind == runtime.memcpyDeviceToHost, f"a copy of kind {kind}")
            self.use(src, size, writes=False)
            queue.arrivals.append((dst, at(src, size).copy()))

    def note(self, name):
        self.log.append((name, self.current.card, self.current.stream))

    # The compiler. What it gives for a card is the shim's binary.

    def createProgram(self, src, name, headers, include_names):
        program = NVRTC["createProgram"](src, name, headers, include_names)
        self._sources[program] = src
        return program

    def compileProgram(self, prog, options):
        require("--gpu-architecture=sm_90" in options, f"{options} are not for this card")

    def getCUBIN(self, prog):
        source = self._sources.pop(prog)
        self.built.append(source)
        return shim.built(source)


class Module:
    def __init__(self, machine):
        self.machine = machine

    def load(self, cubin):
        if not cubin.startswith(b"\x80"):
            raise driver_error(200, "CUDA_ERROR_INVALID_IMAGE: device kernel image is invalid")
        self.program, self.card = shim.Program(cubin), self.machine.current.card

    def get_function(self, name):
        return Function(self, name)


class Function:
    def __init__(self, module, funcname):
        self.module, self.kernel = module, shim.Kernel(module.program, funcname)
        room = sum(-(-max(size, 8) // 8) * 8 for size in self.kernel.parameters)
        require(room <= 4096, f"{room} bytes of arguments")
        self.ptr = id(self)
        module.machine.functions[self.ptr] = self

    def __call__(self, grid, block, args):
        """A launch by CuPy."""
        machine, parameters = self.module.machine, self.kernel.parameters
        require(type(grid) is type(block) is tuple, "CuPy takes only tuples")
        require(len(args) == len(parameters), f"{len(args)} arguments")
        values = []
        for arg, parameter in zip(args, parameters):
            if parameter > 0:
                require(type(arg) is np.ndarray and arg.size == 1, f"CuPy cannot pass {arg!r}")
                require(arg.nbytes == parameter, f"{arg.nbytes} bytes for {parameter}")
            else:
                require(isinstance(arg, cupy.cuda.MemoryPointer), f"{arg!r} is not a pointer")
            values.append(arg.tobytes() if parameter > 0 else bytes(ctypes.c_void_p(arg.ptr)))
        machine.queue(machine.current.stream, "kernel", lambda: self.run(*grid, *block, values))

    def run(self, blocks, threads, values):
        """On the bytes of each argument."""
        machine, kernel, kinds = self.module.machine, self.kernel, {}
        require(self.module.card == machine.current.card, "the kernel is another device's")
        # CuPy would quietly make 1 of a 0.
        require(0 < blocks < 2**31 and 0 < threads <= kernel.most_threads, f"{blocks}, {threads}")
        for value, parameter in zip(values, kernel.parameters):
            addresses = np.frombuffer(value, np.uint64).tolist()
            if parameter > 0:  # only the copying kernel has pointers in its struct
                addresses = [x for x in addresses if x] if kernel.name == "copy_all" else []
            for address in addresses:
                memory = machine.use(address, 1, parameter != shim.READS)
                kind = shim.CONSTANT if parameter == shim.READS else shim.GLOBAL
                kinds[memory] = max(kind, kinds.get(memory, kind))
        kernel(blocks, threads, values, [(x.start, x.size, kind) for x, kind in kinds.items()])
