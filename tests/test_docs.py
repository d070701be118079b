"""The samples in the manual run as they stand. Those of one page share a process.

Samples marked ``py`` need MPI or CUDA, and are run by the tests of those.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CORE = ROOT / "packages/core/src/dualcast"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
SAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if SAMPLE.search(p.read_text())], ids=lambda p: p.name
)
def test_samples_run(page, tmp_path):
    script = tmp_path / "samples.py"
    script.write_text("\n".join(SAMPLE.findall(page.read_text())))
    result = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_no_other_sample_is_left_out():
    assert [page.name for page in PAGES if "```py\n" in page.read_text()] == [
        "cuda.md",
        "distributed.md",
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = SAMPLE.sub("", page.read_text())
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_private_paths_lead_to_sources(page):
    paths = re.findall(r"`(_\w+/[\w/.]*)`", page.read_text())
    assert [path for path in paths if not any(ROOT.glob(f"packages/*/src/*/{path}"))] == []


def test_the_architecture_has_one_step_for_each_folder_of_core():
    text = (ROOT / "docs/architecture.md").read_text()
    steps = re.findall(r"^### \d+\. `(\w+)`(.*?)(?=^##)", text, re.MULTILINE | re.DOTALL)
    folders = [path.parent.name for path in CORE.glob("_*/__init__.py")]
    assert sorted(folder for folder, _ in steps) == sorted(folders)
    for folder, step in steps:
        paths = re.findall(r"`([\w/]+(?:\.py|/))`", step)
        assert [path for path in paths if not (CORE / folder / path).exists()] == []
