"""A broken plugin is named with its fault, and every other backend keeps working."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import dualcast as dc
from dualcast.extend import ArrayAPIBackend, register_backend

PLUGIN = """
import numpy
from dualcast.extend import ArrayAPIBackend, BackendError, hookimpl

class Mine(ArrayAPIBackend):
    {member}

@hookimpl
def dualcast_backend():
    return {result}
"""


def plugin(name, member="pass", result=None):
    return PLUGIN.format(member=member, result=result or f"Mine({name!r}, numpy)")


#: By the plugin's name: its source, and what must be said about it.
BROKEN = {
    "import": ("import no_such_library", "No module named 'no_such_library'"),
    "exit": ("raise SystemExit('no licence')", "no licence"),
    "empty": ("", "gave no backend"),
    "typo": (plugin("typo").replace("dualcast_backend", "dualcast_bakend"), "dualcast_bakend"),
    "raises": (plugin("raises", result="1 / 0"), "ZeroDivisionError"),
    "class": (plugin("class", result="Mine"), "must be a dualcast.extend.Backend"),
    "future": (plugin("future", "api_version = 99"), "protocol version 99"),
    "colon": (plugin("a:b"), "without a colon"),
    "aaa": (plugin("numpy"), "two backends are named 'numpy'"),
    "driver": (plugin("driver", "def devices(self): raise OSError('no driver')"), "no driver"),
    "none": (plugin("none", "def devices(self): return []"), "no devices"),
    "types": (plugin("types", "array_types = property(lambda self: 1 / 0)"), "ZeroDivisionError"),
}

SCRIPT = """
import json, sys
import numpy as np
import dualcast as dc

f = dc.jit(dc.grad(lambda x: np.sum(dc.broadcast(lambda v: v * v if v > 0 else 0, x))))
report = {"numpy": f(np.array([-1.0, 2.0])).tolist()}
report["loaded"] = sorted({"pyopencl", "cupy", "mpi4py", "safetensors"} & set(sys.modules))
report["kernel"] = dc.explain(abs, np.ones(3)).source
report["good"] = dc.to_numpy(f(dc.to_device(np.array([-1.0, 2.0]), "good"))).tolist()
report["backends"] = dc.backends()
for name in sys.argv[1:]:
    try:
        dc.to_device(np.ones(1), name)
    except dc.BackendError as error:
        report[name] = str(error)
print(json.dumps(report))
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs a Python in which all of those plugins are installed, and a good one."""
    folder = tmp_path_factory.mktemp("plugins")
    for name, (source, _) in {**BROKEN, "good": (plugin("good"), "")}.items():
        (folder / f"plugin_{name}.py").write_text(source)
        (info := folder / f"plugin_{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: plugin_{name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[dualcast]\n{name} = plugin_{name}\n")
    path = os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", str(folder))])
    return lambda *args: subprocess.check_output(
        [sys.executable, *args], env=os.environ | {"PYTHONPATH": path}, text=True
    )


@pytest.fixture(scope="module")
def report(python):
    return json.loads(python("-c", SCRIPT, *BROKEN))


@pytest.fixture(scope="module")
def info(python):
    return python("-m", "dualcast", "info")


def test_the_others_keep_working(report):
    assert report["numpy"] == report["good"] == [0, 4]
    assert report["kernel"].startswith("kernel(")  # the real one, not the one that took its name
    assert {"numpy", "good"} <= set(report["backends"])
    assert not set(BROKEN) & set(report["backends"])


def test_work_on_the_host_loads_no_device_library(report):
    assert report["loaded"] == []


@pytest.mark.parametrize("name", BROKEN)
def test_the_fault_is_named(report, info, name):
    assert BROKEN[name][1] in report[name] and "the installed backends" not in report[name]
    assert BROKEN[name][1] in " ".join(info.split())


@pytest.mark.parametrize(
    ("backend", "message"),
    [
        (ArrayAPIBackend("numpy", np), "two backends"),
        (np, "must be a"),
        (ArrayAPIBackend("", np), "name"),
    ],
)
def test_registering_by_hand_raises(backend, message):
    with pytest.raises(dc.BackendError, match=message):
        register_backend(backend)


@pytest.mark.parametrize("name", ["gpu", "mock-library:2", "mock-library:-1", "mock-library:x", 0])
def test_a_device_that_does_not_exist(name):
    with pytest.raises(dc.BackendError, match="there is no"):
        dc.to_device(np.ones(1), name)
