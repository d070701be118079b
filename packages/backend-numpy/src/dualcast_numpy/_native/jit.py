"""From LLVM IR to addresses in this process. Importing this module loads LLVM."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import itertools
import os
import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from dualcast.extend import disk_cache
from dualcast_numpy._native import runtime
from dualcast_numpy._native.builder import Function, module

TRIPLE: str = llvm.get_process_triple()
_FUNCTIONS_KEPT = 2048

#: Guards LLVM and everything that is built once.
lock = threading.RLock()
_names = itertools.count()
if hasattr(os, "register_at_fork"):
    # A child must not inherit LLVM in the middle of another thread's work.
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


class Target(NamedTuple):
    """The processor that code is made for."""

    cpu: str
    features: str
    #: Elements in a vector: one register of float32, or two where registers are narrow.
    lanes: int
    #: Masked loads and stores cost no more than plain ones.
    has_masks: bool


@functools.cache
def host() -> Target:
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:  # on some systems LLVM can tell only the name
        features = llvm.FeatureMap()
    wide = all(features.get(f"avx512{part}") for part in ("f", "bw", "dq", "vl"))
    return Target(llvm.get_host_cpu_name(), features.flatten(), 16 if wide else 8, wide)


class Code(NamedTuple):
    address: int
    #: The code stays in memory for as long as this is alive.
    library: Any


@functools.cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler()


@functools.cache
def _machine(target: Target, effort: int) -> Any:
    _linker()
    return llvm.Target.from_triple(TRIPLE).create_target_machine(
        target.cpu, target.features, opt=effort, reloc="pic", codemodel="small"
    )


def object_code(text: str, machine: Any) -> bytes:
    """Compile a module. Its vectors are explicit, so it needs little but register allocation."""
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as parsed:
        parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(parsed, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions()))
        return machine.emit_object(parsed)


def link(functions: dict[str, Function], target: Target, effort: int = 2) -> dict[str, Code]:
    """Build functions as one module, or find that on disk, and load it.

    ``effort`` is the code generator's optimisation level.
    """
    text = module(functions)
    versions = llvmlite.__version__, llvm.llvm_version_info, TRIPLE
    key = hashlib.sha256(f"{versions}{target}{effort}{text}".encode()).hexdigest()
    with lock:
        code = disk_cache.read(key)
        if code is None:
            code = object_code(text, _machine(target, effort))
            disk_cache.write(key, code)
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in runtime.PYTHON_API:
            builder.import_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
        for name in functions:
            builder.export_symbol(name)
        library = builder.link(_linker(), f"kernels{next(_names)}")
    return {name: Code(library[name], library) for name in functions}


_loaded: OrderedDict[tuple[Function, Target], Code] = OrderedDict()


def load(functions: Sequence[Function], target: Target) -> list[Code]:
    """The code of each function. Those that this process has not met are built together."""
    with lock:
        keys = [(function, target) for function in functions]
        new = [key for key in dict.fromkeys(keys) if key not in _loaded]
        if new:
            linked = link({f"kernel{i}": key[0] for i, key in enumerate(new)}, target)
            _loaded.update(zip(new, linked.values()))
        found = [_loaded[key] for key in keys]
        for key in keys:
            _loaded.move_to_end(key)
        while len(_loaded) > _FUNCTIONS_KEPT:
            _loaded.popitem(last=False)
        return found
