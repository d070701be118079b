"""From LLVM IR to object code, on several threads at once."""

from __future__ import annotations

import contextlib
import ctypes
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from dualcast_numpy import _threads
from dualcast_numpy._native.builder import IRFunction, Passes

#: LLVM compiles this many characters in about the time that it needs to set up a module.
_WORTH_A_MODULE = 3000


def object_code(text: str, machine: Any, passes: Passes = Passes.FEW) -> bytes:
    """Compile a module. No other thread may use ``machine`` meanwhile."""
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as parsed:
        parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
        options = llvm.PipelineTuningOptions(speed_level=2)
        options.loop_vectorization = options.loop_unrolling = True
        options.slp_vectorization = passes is Passes.PACKING
        builder = llvm.create_pass_builder(machine, options)
        manager = (
            builder.getModulePassManager()
            if passes > Passes.FEW
            else _few_passes("alwaysinline" in text)
        )
        manager.run(parsed, builder)
        return _emitted(parsed, machine)


def _few_passes(inlines: bool) -> Any:
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    if inlines:  # inlining brings constants that are worth folding
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        passes.add_sccp_pass()
        passes.add_simplify_cfg_pass()
    return passes


def _emitted(module: Any, machine: Any) -> bytes:
    """``machine.emit_object(module)``, which takes nearly all the time, without llvmlite's lock.

    LLVM needs none between modules that have a context and a machine of their own.
    """
    emit = getattr(ffi.lib.LLVMPY_TargetMachineEmitToMemory, "_cfn", None)
    if emit is None:  # llvmlite has changed, so compile under its lock
        return machine.emit_object(module)
    with ffi.OutputString() as problem:
        if not (buffer := emit(machine, module, 1, problem)):
            raise RuntimeError(str(problem))
    try:
        start, size = ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
        return ctypes.string_at(start, size)
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def shares(functions: Sequence[IRFunction], most: int) -> list[list[IRFunction]]:
    """The functions in groups of about equal work. A group holds one copy of what they call."""
    count = min(
        most,
        1
        + sum(len(f.rest) + _WORTH_A_MODULE * (f.passes > Passes.FEW) for f in functions)
        // _WORTH_A_MODULE,
    )
    groups: list[list[IRFunction]] = [[] for _ in range(count)]
    declared: list[set[str]] = [set() for _ in range(count)]
    sizes = [0] * count

    def size_with(f: IRFunction, i: int) -> int:
        return sizes[i] + len(f.rest) + sum(map(len, set(f.declarations) - declared[i]))

    for f in sorted(functions, key=lambda f: -size_with(f, 0)):
        size, i = min((size_with(f, i), i) for i in range(count))
        groups[i].append(f)
        declared[i].update(f.declarations)
        sizes[i] = size
    return [group for group in groups if group]


def side_by_side(jobs: Sequence[Callable[[], bytes]], threads: int) -> list[bytes]:
    """Runs the jobs on so many threads, and gives their results.

    The calling thread is one of them if it is the main one. Any other may lack stack for LLVM.
    """
    takes_part = threading.current_thread() is threading.main_thread()
    results: dict[int, bytes] = {}
    waiting = deque(range(len(jobs)))

    def work() -> None:
        # No job is left, or one has failed, and will fail again below.
        with contextlib.suppress(Exception):
            while True:
                index = waiting.popleft()
                results[index] = jobs[index]()

    helpers = []
    try:
        with contextlib.suppress(RuntimeError):  # no more threads can be had
            for _ in range(threads - takes_part):
                helper = threading.Thread(target=work, name="dualcast-llvm")
                _threads.start(helper)
                helpers.append(helper)
        if takes_part:
            work()
        elif helpers:
            helpers[0].join()
    finally:
        waiting.clear()
        for helper in helpers:
            helper.join()
    return [results.get(index) or job() for index, job in enumerate(jobs)]
