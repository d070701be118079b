"""``python -m dualcast``: what is installed, and whether a backend is right."""

from __future__ import annotations

import argparse
import platform
import sys
from collections.abc import Iterator, Sequence
from importlib import metadata

import numpy as np

from dualcast._backend.plugins import reason
from dualcast._backend.protocol import API_VERSION, Backend, KernelBackend
from dualcast._backend.registry import survey
from dualcast._base.errors import BackendError
from dualcast.testing import conformance_cases


def _devices(backend: Backend) -> Iterator[str]:
    for index, device in enumerate(backend.devices()):
        lacking = sorted(map(str, Backend.dtypes(backend, device) - backend.dtypes(device)))
        note = f" (no {', '.join(lacking)})" if lacking else ""
        yield f"{backend.name}:{index}  {backend.describe(device)}{note}"


def _info() -> int:
    version = sys.modules["dualcast"].__version__
    print(f"dualcast {version}, backend protocol {API_VERSION}")
    print(f"Python {platform.python_version()}, NumPy {np.__version__}, {platform.platform()}")
    entries = metadata.entry_points(group="dualcast")
    sources = {e.name: f", from {e.dist.name} {e.dist.version}" for e in entries if e.dist}
    plugins = survey()
    for name, backend, problem in plugins:
        devices: list[str] = []
        if backend is not None and problem is None:
            try:
                devices = list(_devices(backend))
            except Exception as error:  # a broken plugin must not hide the others
                problem = reason(error)
        kind = "kernels" if isinstance(backend, KernelBackend) else "a library"
        print(f"\n{name}: {'unusable' if problem else kind}{sources.get(name, '')}")
        for line in problem.splitlines() if problem else devices:
            print(f"  {line}")
    if not plugins:
        print("\nNo backend is installed. For the CPU, install dualcast-numpy.")
    return 0


def _check(device: str, pattern: str, quick: bool) -> int:
    from dualcast._conformance import report
    from dualcast._conformance.case import DeviceUnderTest

    try:
        DeviceUnderTest(device)
    except BackendError as error:
        print(f"{error.cause}\nFix: {error.fix}", file=sys.stderr)
        return 2
    cases = report.matching(conformance_cases(quick=quick), pattern)
    if not cases:
        print(
            f"no case matches {pattern!r}\nFix: give part of a case's name, or name a primitive",
            file=sys.stderr,
        )
        return 2
    return 0 if report.run(cases, device) else 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m dualcast")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="list versions, backends and devices, and why any is unusable")
    check = commands.add_parser("check", help="run the conformance suite on a backend")
    check.add_argument("backend", help="its name, or NAME:1 for its second device")
    check.add_argument(
        "-k",
        dest="pattern",
        default="",
        help="only the cases with this in their name (* is a wildcard), or for this primitive",
    )
    check.add_argument("--quick", action="store_true", help="few dtypes, and small arrays")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    return _info() if args.command == "info" else _check(args.backend, args.pattern, args.quick)


if __name__ == "__main__":
    sys.exit(main())
