"""A rehearsal of tools/gpu_check.py: on the simulated machine, with a peer on the CPU."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from backend_cupy.support import require_tools
from benchmarks.worker import Worker, WorkerError
from benchmarks.workloads import WORKLOADS

require_tools()

ROOT = Path(__file__).parents[2]
#: Python runs this at the start of each of the script's processes.
SIMULATING = f"""
import sys
if "tools/gpu_check.py" not in sys.orig_argv and sys.orig_argv[3:4] != ["torch"]:
    sys.path.append({str(ROOT / "tests")!r})
    from backend_cupy import stand_in
    simulation = stand_in.simulated()
    simulation.__enter__()
"""


@pytest.fixture
def script(tmp_path):
    def run(*arguments, start="", flags=()):
        (tmp_path / "sitecustomize.py").write_text(start)
        done = subprocess.run(
            [sys.executable, *flags, "tools/gpu_check.py", *arguments],
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": str(tmp_path)},
            capture_output=True,
            text=True,
        )
        return done.returncode, done.stdout + done.stderr

    return run


def test_it_checks_and_compares(script):
    small = ["layernorm:9x33", "--copy-mib=1", "--peers-on-cpu", "--peers", "torch"]
    status, printed = script("-k", "contract/", *small, start=SIMULATING)
    has_peer = importlib.util.find_spec("torch") is not None
    assert status == (0 if has_peer else 1), printed
    summary = printed.partition("== summary")[2]
    assert re.search(r"conformance: contract/ \| passed: \d+ passed, 0 failed", summary)
    assert re.search(r"streams and memory \| passed: \d+ passed, 0 failed", summary)
    assert re.search(r"Simulated GPU.*GB/s", summary)
    results = r"[\d.]+x \|.*% \| equal" if has_peer else r"- \|.*% \| unchecked.*"
    assert re.search(rf"\| `layernorm` \| 9x33 \| [\d.]+ \|.* \| {results} \|", summary)


def test_a_comparison_without_a_peer_fails(script):
    small = ["catchments:3x4", "--copy-mib=1", "--peers", "torch"]  # which has no such workload
    status, printed = script("--only", "compare", *small, start=SIMULATING)
    assert status == 1
    assert "unchecked: no peer ran" in printed


def test_it_reports_failures_and_stops_what_hangs(script):
    start = """
import os, sys, time
if "-c" in sys.orig_argv:
    print("topics: wrong", flush=True)
    os._exit(0)
if "wrong/" in sys.orig_argv:
    print("the wrong number", flush=True)
    os._exit(1)
if "tools/gpu_check.py" not in sys.orig_argv:
    print("the last line before it hung", flush=True)
    os.fork()
    time.sleep(600)
"""
    status, printed = script("--minutes", "0.1", start=start)
    assert status == 1
    assert "the wrong number" in printed
    assert "the last line before it hung" in printed
    assert "| conformance: wrong/ | FAILED with status 1 |" in printed
    assert "| comparison | OUT OF TIME |" in printed


def test_a_library_that_compiles_for_too_long_is_left_out():
    with pytest.raises(WorkerError, match=r"no result in 0\.001 s"):
        Worker("dualcast", WORKLOADS["kepler"], {}, patience=0.001)


def test_it_names_what_is_missing(script):
    status, printed = script(flags=["-S"])
    assert status == 2
    assert "pip install 'numpy>=2.1' 'pluggy>=1.5' 'cupy-cuda13x[ctk]>=14'" in printed


def test_it_stops_at_once_without_a_gpu(script, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    status, printed = script()
    assert status == 2
    assert "nvidia-smi" in printed
