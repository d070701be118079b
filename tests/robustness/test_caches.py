"""Caches on disk that processes share, or that a crash has left broken."""

import shutil

import pytest

import dualcast as dc
from robustness.programs import finished, output, started


def caches(folder):
    names = {"DUALCAST_CACHE_DIR": "ours", "XDG_CACHE_HOME": "user", "POCL_CACHE_DIR": "pocl"}
    return {variable: folder / name for variable, name in names.items()}


def filled_by_two_at_once(device, folder):
    processes = [started("caching", device, **caches(folder)) for _ in range(2)]
    assert list(map(finished, processes)) == ["right\n"] * 2
    return folder


def cut_short(paths, size):
    paths = list(paths)
    if not paths:
        pytest.skip("this driver keeps no such file")
    for path in paths:
        path.write_bytes(path.read_bytes()[:size])


def test_entries_that_are_shared_and_then_ruined(tmp_path):
    first, *others = (filled_by_two_at_once("numpy", tmp_path) / "ours").iterdir()
    assert others and all(path.name.count(".") == 1 for path in others)  # no draft is left
    first.unlink()
    first.mkdir()  # which can be neither read nor replaced
    cut_short(others, 500)
    assert output("caching", "numpy", **caches(tmp_path)) == "right\n"


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    if "opencl" not in dc.backends():
        pytest.skip("needs an OpenCL device")
    return filled_by_two_at_once("opencl", tmp_path_factory.mktemp("caches"))


@pytest.mark.parametrize(
    ("files", "size", "folder"), [("program.bc", 0, "pocl"), ("*.sqlite", 100, "pytools")]
)
def test_a_drivers_broken_cache_is_named(filled, tmp_path, files, size, folder):
    shutil.copytree(filled, tmp_path, dirs_exist_ok=True)
    cut_short(tmp_path.rglob(files), size)
    (folder,) = tmp_path.rglob(folder)
    assert f"delete {folder}" in output("caching", "opencl", **caches(tmp_path))
