"""When memory runs short a call works or raises MemoryError, and works once there is room."""

import sys

import numpy as np
import pytest

import dualcast as dc
from dualcast._backend import plugins
from robustness.programs import output

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")


@linux
def test_with_more_and_more_room():
    names = "eager", "loading_llvm", "compiling", "compiled"
    for name, text in zip(names, output("shortages", *names).strip().split("\n\n"), strict=True):
        endings = text.split()
        assert (endings[0], endings[-1]) == ("MemoryError", "done"), name
        assert set(endings) == {"MemoryError", "done"}, name


@linux
@pytest.mark.parametrize("name", ["scattered", "without_threads", "small_stacks"])
def test_what_need_not_stop_a_call(name, tmp_path):
    assert output("shortages", name, DUALCAST_CACHE_DIR=tmp_path).split() == ["done"]


@pytest.mark.parametrize("transform", [lambda f: f, dc.jit], ids=["eager", "jit"])
def test_an_array_that_no_machine_holds_commits_nothing(transform):
    count, row = dc.State(0), np.broadcast_to(1.0, 1 << 22)

    def outer(a, row):
        count.value = count + 1
        return row[:, None] * row * a

    f = transform(lambda a, row: dc.jvp(lambda a: outer(a, row), (a,), (1.0,)))
    with pytest.raises(MemoryError):
        f(2.0, row)
    assert count.value == 0
    assert f(2.0, row[:1]) == (2, 1) and count.value == 1


def test_a_plugin_is_not_blamed(monkeypatch):
    monkeypatch.setattr(plugins, "_backend_of", lambda entry: np.empty(1 << 50))
    with pytest.raises(MemoryError):
        list(plugins.installed())
