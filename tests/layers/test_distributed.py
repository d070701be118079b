"""Real MPI jobs on this machine. The checks that the ranks run are in ranks.py."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from layers import ranks

ROOT = Path(__file__).parents[2]
MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
needs_mpi = pytest.mark.skipif(
    not (importlib.util.find_spec("mpi4py") and MPIEXEC), reason="needs mpi4py and mpiexec"
)


def launch(size, *arguments, timeout=120):
    """The exit status and output of a job. One rank runs without mpiexec."""
    command = [*([MPIEXEC, "-n", size] if size > 1 else []), sys.executable, *arguments]
    threads = dict.fromkeys(["DUALCAST_NUM_THREADS", "OMP_NUM_THREADS"], "1")
    with subprocess.Popen(
        [*map(str, command)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | threads,
    ) as job:
        try:
            output = job.communicate(timeout=timeout)[0]
        except subprocess.TimeoutExpired:
            job.terminate()  # which mpiexec passes on to the ranks
            return None, f"the job hung:\n{job.communicate()[0]}"
    return job.returncode, output


@needs_mpi
@pytest.mark.parametrize("size", [1, 2, 4])
def test_ranks_match_one_process(size, tmp_path):
    """All checks share one job, which would take longer to start than each takes to run."""
    status, output = launch(size, ranks.__file__, tmp_path, timeout=400)
    assert status == 0, output
    for rank in range(size):
        failures = json.loads((tmp_path / f"{rank}.json").read_text())
        assert list(failures) == list(ranks.CHECKS)
        report = "".join(f"{name}, rank {rank}: {why}" for name, why in failures.items() if why)
        assert not report, report


FAILING = """
import math, os, signal, sys, time
import dualcast as dc
from dualcast_layers.distributed import average as mean, rank

if rank() == 1:
    {failure}
{others}
print("went on")
"""
LOG = "dc.jit(lambda x: mean(dc.broadcast(math.log, mean(x) - {})))(1.0)"


@needs_mpi
@pytest.mark.parametrize(
    ("failure", "others", "message"),
    [
        ("raise KeyError('lost')", "time.sleep(1000)", "KeyError: 'lost'"),
        ("sys.exit(1)", "mean(1.0)", "rank 0 is averaging, and rank 1 is exiting"),
        ("sys.exit(0)", "mean(1.0)", "rank 1 is exiting"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "mean(1.0)", ""),
        (LOG.format(2), LOG.format(0), "ValueError"),
    ],
    ids=["exception", "exit 1", "early exit", "kill", "error in compiled code"],
)
def test_a_rank_that_fails_ends_the_job(failure, others, message):
    status, output = launch(2, "-c", FAILING.format(failure=failure, others=others))
    assert status not in (0, None), output
    assert message in output
    assert "went on" not in output


@needs_mpi
@pytest.mark.parametrize(
    ("start", "failure", "message"),
    [
        ("", "raise KeyError('lost')", "KeyError: 'lost'"),
        ("from mpi4py import MPI", "raise KeyError('lost')", "KeyError: 'lost'"),
        ("os.environ['DUALCAST_JOIN_SECONDS'] = '1'", "sys.exit(1)", "wait_for_every_rank"),
    ],
)
def test_a_rank_that_fails_before_it_joins_ends_the_job(start, failure, message):
    code = f"""
import os, sys
{start}
import dualcast_layers as nn
if (os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"]) == "1":
    {failure}
nn.distributed.average(1.0)
"""
    status, output = launch(2, "-c", code)
    assert status not in (0, None), output
    assert message in output


@needs_mpi
def test_a_rank_may_work_on_after_the_others_have_finished():
    code = FAILING.format(failure="sys.exit(0)", others="time.sleep(0.5)")
    assert launch(2, "-c", code) == (0, "went on\n")


def test_without_mpi4py_the_error_names_the_extra():
    code = """
import sys
sys.modules["mpi4py"] = None
import dualcast_layers as nn
layer = nn.distributed.SyncBatchNorm(2).eval()
print(layer([[1.0, 2.0]]).shape)
nn.distributed.average(1.0)
"""
    status, output = launch(1, "-c", code)
    assert status == 1
    assert "(1, 2)" in output
    assert re.search(r"BackendError.*dualcast-layers\[mpi\]", output, re.DOTALL)


@needs_mpi
def test_the_manuals_sample():
    (sample,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs/distributed.md").read_text(), re.S)
    status, output = launch(2, "-c", sample)
    assert status == 0, output


@needs_mpi
def test_the_example_gives_the_same_losses_on_three_ranks():
    losses = []
    for size in (1, 3):
        status, output = launch(size, ROOT / "examples" / "data_parallel.py")
        assert status == 0, output
        losses.append([float(loss) for loss in re.findall(r"loss (\S+)", output)])
    assert losses[0][-1] < losses[0][0] / 4
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)
