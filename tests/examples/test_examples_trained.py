"""The examples on real weights and real sequences."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

import dualcast as dc
from core.modules.files.trees import assert_same

EXAMPLES = Path(__file__).parents[2] / "examples"


def needs(*packages):
    absent = [name for name in packages if importlib.util.find_spec(name) is None]
    return pytest.mark.skipif(bool(absent), reason=f"needs {', '.join(absent)}")


def output_of(name, *options):
    command = [sys.executable, EXAMPLES / name, *map(str, options)]
    result = subprocess.run(command, capture_output=True, text=True, check=False, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@needs("torch", "huggingface_hub")
def test_resnet_with_published_weights_matches_pytorch():
    output = output_of("resnet18.py", "--compare")
    differences = re.findall(r"PyTorch in the .*: (\S+)", output)
    assert [float(difference) < 1e-3 for difference in differences] == [True] * 3


def test_resnet_takes_a_local_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    model = importlib.import_module("resnet18").resnet18()
    assert dc.destructure(model)[0].size == 11_689_512
    model.fc.bias.value[123] = 1e6
    dc.save(tmp_path / "weights", model)
    assert "[123, 123]" in output_of("resnet18.py", "--weights", tmp_path / "weights", "--size", 32)


@needs("aeon")
def test_the_classifier_learns_and_resumes_bit_for_bit(tmp_path):
    def train(checkpoint, steps, seed):
        options = "--checkpoint", tmp_path / checkpoint, "--steps", steps, "--seed", seed
        return output_of("japanese_vowels.py", *options)

    straight = train("straight", 100, seed=1)
    assert float(re.search(r"test accuracy: ([\d.]+)% of 370", straight)[1]) > 92
    train("resumed", 40, seed=1)
    assert dc.load(tmp_path / "resumed")["waiting"], "the stop should fall inside an epoch"
    # Another seed, so that whatever the checkpoint lacked would differ.
    assert "resuming after step 40" in train("resumed", 100, seed=2)
    assert_same(dc.load(tmp_path / "resumed"), dc.load(tmp_path / "straight"))
