"""From LLVM IR to addresses in this process. Importing this module loads LLVM."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import itertools
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from dualcast.extend import disk_cache, fork_lock
from dualcast_numpy import _room, _threads
from dualcast_numpy._native import runtime
from dualcast_numpy._native.builder import Function, module
from dualcast_numpy._native.codegen import object_code, shares, side_by_side

TRIPLE: str = llvm.get_process_triple()
_FUNCTIONS_KEPT, _MOST_MODULES = 2048, 8
#: Several times the memory that LLVM takes for a text.
_LEAST_BYTES, _BYTES_A_CHARACTER = 32 << 20, 128

#: Guards LLVM and everything that is built once.
lock = fork_lock
_names = itertools.count()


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
    # JITLink keeps a module's code and constants together. The older linker maps them separately,
    # and ends the process if large arrays have left them over 2 GiB apart. Windows has only that.
    return llvm.create_lljit_compiler(use_jit_link=sys.platform != "win32")


#: Those that no thread is using. After a Ctrl-C, a thread may still be at work with one.
_machines: defaultdict[tuple[Target, int], list[Any]] = defaultdict(list)


def _machine(target: Target, effort: int) -> Any:
    try:
        return _machines[target, effort].pop()
    except IndexError:
        return llvm.Target.from_triple(TRIPLE).create_target_machine(
            target.cpu, target.features, opt=effort, reloc="pic", codemodel="small"
        )


def _object_file(text: str, target: Target, effort: int) -> bytes:
    versions = llvmlite.__version__, llvm.llvm_version_info, TRIPLE
    key = hashlib.sha256(f"{versions}{target}{effort}{text}".encode()).hexdigest()
    code = disk_cache.read(key)
    if code is None:
        code = object_code(text, machine := _machine(target, effort))
        _machines[target, effort].append(machine)
        disk_cache.write(key, code)
    return code


def link(
    modules: Sequence[dict[str, Function]], target: Target, effort: int = 2
) -> dict[str, Code]:
    """Build modules side by side, or find them on disk, and load their functions.

    ``effort`` is the code generator's optimisation level.
    """
    with lock:
        texts = [module(each) for each in modules]
        needed = _LEAST_BYTES + _BYTES_A_CHARACTER * sum(map(len, texts))
        _room.require(needed, "compiling")
        _linker()
        jobs = [functools.partial(_object_file, text, target, effort) for text in texts]
        has_room = _room.exists(needed + _room.FOR_A_THREAD * (len(jobs) - 1))
        codes = side_by_side(jobs) if has_room else [job() for job in jobs]
        libraries = map(_library, codes, modules)
        return {
            name: Code(lib[name], lib) for lib, each in zip(libraries, modules) for name in each
        }


def _library(code: bytes, names: Iterable[str]) -> Any:
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in runtime.PYTHON_API:
        builder.import_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
    for name in names:
        builder.export_symbol(name)
    return builder.link(_linker(), f"kernels{next(_names)}")


_loaded: OrderedDict[tuple[Function, Target], Code] = OrderedDict()


def load(functions: Sequence[Function], target: Target) -> list[Code]:
    """The code of each function. Those that this process has not met are built together."""
    with lock:
        keys = [(function, target) for function in functions]
        new = [function for function, _ in dict.fromkeys(keys) if (function, target) not in _loaded]
        if new:
            names = {function: f"kernel{i}" for i, function in enumerate(new)}
            groups = shares(new, min(_threads.count(), _MOST_MODULES))
            linked = link([{names[f]: f for f in group} for group in groups], target)
            _loaded.update({(f, target): linked[name] for f, name in names.items()})
        found = [_loaded[key] for key in keys]
        for key in keys:
            _loaded.move_to_end(key)
        while len(_loaded) > _FUNCTIONS_KEPT:
            _loaded.popitem(last=False)
        return found
