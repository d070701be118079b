"""From LLVM IR to addresses in this process. Importing this module loads LLVM.

``fork_lock`` guards LLVM, and everything that is built once.
"""

from __future__ import annotations

import ctypes
import functools
import hashlib
import itertools
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from dualcast.extend import BackendError, disk_cache, fork_lock
from dualcast_numpy import _memory_limits, _threads
from dualcast_numpy._native import driver, runtime
from dualcast_numpy._native.builder import IRFunction, Passes, module
from dualcast_numpy._native.codegen import object_code, shares, side_by_side

if llvm.llvm_version_info < (20,):  # it would end the process at the first IR that it cannot read
    raise BackendError(
        f"llvmlite {llvmlite.__version__} is too old for dualcast's native code",
        "upgrade it to 0.45 or later, with any Numba that pins it, or uninstall it to run "
        "without native code",
    )

TRIPLE: str = llvm.get_process_triple()
_FUNCTIONS_KEPT, _MOST_MODULES = 2048, 8
_EFFORT = 2
#: LLVM's loader for Windows' own format, COFF, reads a negative addend as unsigned, and then ends
#: the process. With "jitdefault", llvmlite writes ELF there.
_ADDRESSING = (
    {"reloc": "static", "codemodel": "jitdefault"}
    if sys.platform == "win32"
    else {"reloc": "pic", "codemodel": "small"}
)
#: A generous estimate of the memory that LLVM needs to compile a text.
_LEAST_BYTES, _BYTES_A_CHARACTER = 32 << 20, 128

_names = itertools.count()


class CpuTarget(NamedTuple):
    """The processor that code is made for."""

    cpu: str
    features: str
    #: Elements in a vector: one register of float32, or two where registers are narrow.
    lanes: int
    #: Masked loads and stores cost no more than plain ones.
    has_masks: bool


@functools.cache
def host() -> CpuTarget:
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:  # on some systems LLVM can tell only the name
        features = llvm.FeatureMap()
    wide = all(features.get(f"avx512{part}") for part in ("f", "bw", "dq", "vl"))
    return CpuTarget(llvm.get_host_cpu_name(), features.flatten(), 16 if wide else 8, wide)


class IRModule(NamedTuple):
    functions: dict[str, IRFunction]
    target: CpuTarget
    #: The code generator's optimisation level.
    effort: int

    @property
    def passes(self) -> Passes:
        return max(f.passes for f in self.functions.values()) if self.effort else Passes.NONE


class LoadedCode(NamedTuple):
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


#: The target machines that no thread is using. After a Ctrl-C, a thread may still be using one.
_machines: defaultdict[tuple[CpuTarget, int], list[Any]] = defaultdict(list)


def _machine(target: CpuTarget, effort: int) -> Any:
    try:
        return _machines[target, effort].pop()
    except IndexError:
        return llvm.Target.from_triple(TRIPLE).create_target_machine(
            target.cpu, target.features, opt=effort, **_ADDRESSING
        )


def _object_file(text: str, target: CpuTarget, effort: int, passes: Passes) -> bytes:
    versions = llvmlite.__version__, llvm.llvm_version_info, TRIPLE, _ADDRESSING
    key = hashlib.sha256(f"{versions}{target}{effort}{passes}{text}".encode()).hexdigest()
    code = disk_cache.read(key)
    if code is None:
        code = object_code(text, machine := _machine(target, effort), passes)
        _machines[target, effort].append(machine)
        disk_cache.write(key, code)
    return code


def link(modules: Sequence[IRModule]) -> list[dict[str, LoadedCode]]:
    """Build modules in parallel, or find them on disk, and load their functions."""
    with fork_lock:
        texts = [module(each.functions) for each in modules]
        needed = _LEAST_BYTES + _BYTES_A_CHARACTER * sum(map(len, texts))
        _memory_limits.require(needed, "compiling")
        _linker()
        threads = min(_threads.count(), len(modules))
        if not _memory_limits.exists(needed + _memory_limits.FOR_A_THREAD * (threads - 1)):
            threads = 1
        jobs = [
            functools.partial(_object_file, text, each.target, each.effort, each.passes)
            for text, each in zip(texts, modules)
        ]
        codes = side_by_side(jobs, threads)
        return [_linked(code, each.functions) for code, each in zip(codes, modules)]


def _linked(code: bytes, names: Collection[str]) -> dict[str, LoadedCode]:
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in runtime.PYTHON_API:
        builder.import_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
    for name in names:
        builder.export_symbol(name)
    library = builder.link(_linker(), f"kernels{next(_names)}")
    return {name: LoadedCode(library[name], library) for name in names}


_runtime: dict[str, LoadedCode] = {}
_loaded: OrderedDict[tuple[IRFunction, CpuTarget], LoadedCode] = OrderedDict()


def _link_with_runtime(modules: Sequence[IRModule]) -> list[dict[str, LoadedCode]]:
    """As :func:`link`. The runtime is built beside a process's first modules."""
    if _runtime:
        return link(modules)
    # Little time is spent in this code, but every cold start waits for it to be built.
    own = IRModule(runtime.functions(TRIPLE) | driver.functions(), host(), effort=0)
    *linked, codes = link([*modules, own])
    _runtime.update(codes)
    return linked


def runtime_address(name: str) -> int:
    """Where a function of the runtime or the driver is, for as long as the process lasts."""
    with fork_lock:
        if not _runtime:
            _link_with_runtime([])
        return _runtime[name].address


def load(functions: Sequence[IRFunction], target: CpuTarget) -> list[LoadedCode]:
    """The code of each function. Those that are not loaded yet are built together."""
    with fork_lock:
        keys = [(function, target) for function in functions]
        new = [f for f in dict.fromkeys(functions) if (f, target) not in _loaded]
        if new:
            names = {function: f"kernel{i}" for i, function in enumerate(new)}
            most = min(_threads.count(), _MOST_MODULES)
            kinds = [[f for f in new if f.passes is kind] for kind in reversed(Passes)]
            groups = [group for kind in kinds for group in shares(kind, most)]
            modules = [
                IRModule({names[f]: f for f in group}, target, _EFFORT if group[0].passes else 0)
                for group in groups
            ]
            for group, codes in zip(groups, _link_with_runtime(modules)):
                _loaded.update({(f, target): codes[names[f]] for f in group})
        found = [_loaded[key] for key in keys]
        for key in keys:
            _loaded.move_to_end(key)
        while len(_loaded) > _FUNCTIONS_KEPT:
            _loaded.popitem(last=False)
        return found
