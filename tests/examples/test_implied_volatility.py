"""The example of implied volatility agrees with the closed forms, from a warm start too."""

import re

from examples.test_examples_of_models import printed_by


def test_a_million_options_match_the_closed_forms():
    text = printed_by("implied_volatility.py")
    assert "1000000 synthetic options, fused" in text
    errors = [float(x) for x in re.findall(r"\d\.\de[-+]\d+", text)]
    assert len(errors) == 16 and max(errors) < 1e-8
    assert "without root, a warm start raises" in text
