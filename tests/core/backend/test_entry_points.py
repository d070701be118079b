"""Plugins are found where ``importlib.metadata`` finds them, and mostly without importing it."""

import subprocess
import sys
import zipfile
from importlib import metadata

import pytest

from dualcast._backend.entry_points import EntryPoint, entry_points

GROUP = "dualcast.tested"
RECORDS = {
    "first/one-1.0.dist-info": f"[other]\na = no\n\n[{GROUP}]\n# b = no\n c = os.path \n[z]\nd=no",
    "first/Two.Words-2.dist-info": f"[{GROUP}]\r\ne=os:path.join [extra]\r\n",
    "first/three.egg-info": f"[{GROUP}]\nf = os : sep\n",
    "first/bare-1.dist-info": None,
    "first/not_a_record": f"[{GROUP}]\ng = no\n",
    "second/two_words-1.dist-info": f"[{GROUP}]\nshadowed = no\n",
    "second/bare-2.dist-info": f"[{GROUP}]\nshadowed = no\n",
    "second/four-1.dist-info": f"[{GROUP}]\nh = math\nc = os.path\n",
    "old-1.egg/EGG-INFO": f"[{GROUP}]\negg = math\n",
}


@pytest.fixture
def installed(tmp_path, monkeypatch):
    for name, text in RECORDS.items():
        (folder := tmp_path / name).mkdir(parents=True)
        (folder / "METADATA").write_text(f"Name: {folder.stem.partition('-')[0]}\n")
        if text:
            (folder / "entry_points.txt").write_bytes(text.encode())
    (tmp_path / "first" / "file.egg-info").write_text("Name: file\n")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("zipped-1.dist-info/METADATA", "Name: zipped\n")
        archive.writestr("zipped-1.dist-info/entry_points.txt", f"[{GROUP}]\nzipped = math\n")
    for name in ("second", "missing", "first"):
        monkeypatch.syspath_prepend(tmp_path / name)
    monkeypatch.delitem(sys.modules, "importlib.metadata")
    return tmp_path


class OwnFinder:
    def __init__(self, record):
        self.record = record

    def find_spec(self, *args):
        return None

    def find_distributions(self, context):
        return [metadata.PathDistribution(self.record)]


def found():
    ours = entry_points(GROUP)
    sys.modules["importlib.metadata"] = metadata
    theirs = metadata.entry_points(group=GROUP)
    assert {e: e.load() for e in ours} == {EntryPoint(e.name, e.value): e.load() for e in theirs}
    return {entry.name for entry in ours}


def test_in_folders(installed):
    assert found() == set("cefh")


@pytest.mark.parametrize(("path", "name"), [("all.zip", "zipped"), ("old-1.egg", "egg")])
def test_in_an_archive_or_an_egg(installed, monkeypatch, path, name):
    monkeypatch.setattr(sys, "path", [str(installed / path), *sys.path])
    assert found() == {*"cefh", name}


def test_by_another_finder(installed, monkeypatch):
    finder = OwnFinder(installed / "old-1.egg" / "EGG-INFO")
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, finder])
    assert found() == {*"cefh", "egg"}


def test_a_first_gradient_does_not_import_the_slow_way():
    script = "import sys, dualcast as dc; dc.grad(abs)(1.0); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "dualcast_numpy" in loaded and "importlib.metadata" not in loaded
