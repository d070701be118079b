"""Public names last for ever, so none may appear without a line in the guide."""

import re
from pathlib import Path

import pytest

from dualcast import extend, testing

DOCS = Path(__file__).parents[3] / "docs"
GUIDE = "".join((DOCS / page).read_text() for page in ("backends.md", "protocol.md"))


@pytest.mark.parametrize("module", [extend, extend.workgroup, extend.disk_cache, testing])
def test_the_guide_has_every_public_name(module):
    quoted = " ".join(re.findall(r"`([^`\n]+)`", GUIDE))
    assert set(module.__all__) - set(re.findall(r"\w+", quoted)) == set()
