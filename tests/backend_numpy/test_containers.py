"""A container's quota sets the number of threads, and its memory the size of the pool."""

import os

import pytest

from dualcast_numpy import _cgroups, _memory_limits, _threads


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Gives a machine of 64 cores these memberships, and these files of control groups."""

    def write(memberships, files):
        for name, text in {"self": memberships, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    monkeypatch.setattr(_cgroups, "_MEMBERSHIPS", str(tmp_path / "self"))
    monkeypatch.setattr(_cgroups, "_MOUNT", str(tmp_path))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("DUALCAST_NUM_THREADS", raising=False)
    _cgroups.cpu_limits.cache_clear()
    yield write
    _cgroups.cpu_limits.cache_clear()


def v1(quota):
    return {"cpu/cpu.cfs_quota_us": quota, "cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("memberships", "files", "threads"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "12800000 100000"}, 64),
        ("0::/", {"cpu.max": ""}, 64),
        ("0::/", {}, 64),
        ("0::/job/step", {"job/cpu.max": "300000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("0::/job/step", {"job/cpu.max": "8000 1000", "job/step/cpu.max": "4000 1000"}, 4),
        ("0::/mine", {"other/cpu.max": "100000 100000"}, 64),
        ("5:cpuset:/\n4:cpu,cpuacct:/docker/abc", v1("200000"), 2),
        ("4:cpu,cpuacct:/", v1("-1"), 64),
        ("nothing of the kind", {}, 64),
    ],
)
def test_threads(cgroups, memberships, files, threads):
    cgroups(memberships, files)
    assert _threads.count() == threads


def test_a_system_without_control_groups(cgroups):
    assert _threads.count() == 64


@pytest.mark.parametrize(
    ("memberships", "name"),
    [
        ("0::/", "memory.max"),
        ("0::/job/step", "job/memory.max"),
        ("3:memory:/job", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_memory(cgroups, memberships, name):
    cgroups(memberships, {name: "1000000"})
    assert _memory_limits.in_all() == 1000000
