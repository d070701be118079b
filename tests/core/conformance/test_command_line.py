"""python -m dualcast"""

import os
import re

import numpy as np
import pytest

import dualcast as dc
from core.backend.support import Library, python, registered
from dualcast.__main__ import main


class Driverless(Library):
    def devices(self):
        raise OSError("no driver was found")


class IntegersOnly(Library):
    def dtypes(self, device):
        return frozenset(map(np.dtype, "?q"))


def test_check_reports_progress_and_totals(capsys):
    assert main(["check", "numpy", "--quick", "-k", "contract"]) == 0
    out = capsys.readouterr().out
    assert re.search(r"\[  1/4\] contract/transfers +ok", out)
    assert "numpy: 4 passed, 0 failed, 0 skipped" in out


def test_a_failure_names_the_operation_its_inputs_and_the_difference(capsys):
    wrong = Library(lambda name, f: (lambda x: f(x) * 1.001) if name == "cosh" else f)
    with registered(wrong) as name:
        assert main(["check", name, "--quick", "-k", "cosh"]) == 1
    out = capsys.readouterr().out
    assert re.search(r"cosh\(float32\[\d+\]\) is wrong in", out)
    assert re.search(r"at \[0\]: found 1.001, expected 1.0, off by 0.001 .*, for 0.0", out)
    assert "failed: elementwise/float32" in out
    assert "sinh" not in out


def test_an_operation_that_raises_is_named_too(capsys):
    def unfinished(*args, **params):
        raise RuntimeError("not written yet")

    with registered(Library(lambda name, f: unfinished if name == "fold" else f)) as name:
        assert main(["check", name, "-k", "structure/fl*32"]) == 1
    assert "fold(float32[7, 2], axis=0) raised RuntimeError: not written" in capsys.readouterr().out


def test_skips_are_counted_and_nothing_but_skips_is_a_failure(capsys):
    with registered(IntegersOnly()) as name:
        assert main(["check", name, "--quick", "-k", "elementwise"]) == 0
        assert f"3 skipped because {name} has no float32" in capsys.readouterr().out
        assert main(["check", name, "-k", "transforms"]) == 1
    assert "nothing was checked" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["nonesuch"], "no backend for the device 'nonesuch'"),
        (["numpy:1"], "no device 'numpy:1'"),
        (["numpy", "-k", "nonesuch"], "no case matches 'nonesuch'"),
    ],
)
def test_bad_arguments(capsys, args, complaint):
    assert main(["check", *args]) == 2
    assert complaint in capsys.readouterr().err


def test_an_unusable_backend(capsys):
    with registered(Driverless()) as name:
        assert main(["check", name]) == 2
        assert "no driver was found" in capsys.readouterr().err
        assert main(["info"]) == 0
    assert f"{name}: unusable\n  OSError: no driver was found" in capsys.readouterr().out


def test_info_lists_a_broken_plugin_beside_the_others(tmp_path):
    (record := tmp_path / "broken-1.2.dist-info").mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1.2\n")
    (record / "entry_points.txt").write_text("[dualcast]\nbroken = broken_plugin\n")
    (tmp_path / "broken_plugin.py").write_text("import a_library_that_is_missing")
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    done = python("-m", "dualcast", "info", env={**os.environ, "PYTHONPATH": path})
    assert done.returncode == 0
    assert f"dualcast {dc.__version__}, backend protocol 1" in done.stdout
    assert "numpy:0  cpu" in done.stdout
    assert "broken: unusable, from broken 1.2\n  ModuleNotFoundError" in done.stdout


def test_importing_dualcast_does_not_import_the_suite():
    assert (
        "_conformance"
        not in python("-c", "import dualcast, sys; print(*sys.modules)", check=True).stdout
    )


def test_a_case_leaves_the_users_random_state_alone():
    (case,) = [c for c in dc.testing.conformance_cases() if "random_draws" in c.name]
    before = dc.random.state.value.tolist()
    case("numpy")
    assert dc.random.state.value.tolist() == before
