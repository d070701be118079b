"""The examples run, and the forecast is honest about its data."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dualcast as dc

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(name, folder, *options):
    command = [sys.executable, EXAMPLES / name, *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


@pytest.fixture
def forecast(monkeypatch):
    """The names in the forecasting example."""
    monkeypatch.syspath_prepend(EXAMPLES)
    return runpy.run_path(str(EXAMPLES / "co2_forecast.py"))


def test_the_quickstart_runs(tmp_path):
    result = run_example("quickstart.py", tmp_path)
    assert (result.returncode, result.stderr) == (0, "")


def forecast_errors(folder, *options):
    result = run_example("co2_forecast.py", folder, "--steps", "80", "--seed", "5", *options)
    assert result.returncode == 0, result.stderr
    assert "The loss is fused" in result.stdout
    return [float(error) for error in re.findall(r"([\d.]+) ppm", result.stdout)]


def test_the_forecast_beats_the_baseline_and_saves_its_plot(tmp_path):
    naive, ours = forecast_errors(tmp_path)
    assert ours < 0.9 * naive
    assert (tmp_path / "co2_forecast.png").read_bytes().startswith(b"\x89PNG")


def test_the_forecast_is_as_good_on_opencl(tmp_path):
    if "opencl" not in dc.backends():
        pytest.skip("there is no OpenCL device")
    found = forecast_errors(tmp_path, "--device", "opencl")
    assert found == pytest.approx(forecast_errors(tmp_path), abs=0.0015)


def test_an_untrained_forecast_fails(tmp_path):
    result = run_example("co2_forecast.py", tmp_path, "--steps", "1")
    assert result.returncode == 1
    assert "did not beat the baseline" in result.stderr


def test_a_missing_file_ends_the_forecast_with_one_line(tmp_path):
    result = run_example("co2_forecast.py", tmp_path, "--data", "absent.csv")
    assert result.returncode == 1
    assert re.fullmatch(r"error: cannot read absent.csv: .*\n", result.stderr)


def test_later_weeks_reach_neither_training_nor_earlier_inputs(forecast):
    dates, ppm = forecast["read_weekly"](forecast["DATA"])
    assert (len(ppm), np.isnan(ppm).sum()) == (2284, 59)
    series = forecast["Series"](dates, ppm)
    split = series.split
    changed = forecast["Series"](dates, np.where(dates >= series.dates[split], 2 * ppm, ppm))
    np.testing.assert_array_equal(changed.x[: split + 1], series.x[: split + 1])
    np.testing.assert_array_equal(changed.y[:split], series.y[:split])
    with pytest.raises(forecast["DataError"], match="too little data"):
        forecast["Series"](dates[:100], ppm[:100])


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("date,co2\n19580329,316.1\n19580405,\n19580412,317\n", "utf-8"),
        (
            "Mauna Loa\r\nCO2;Date\r\n316,1;1958-03-29\r\nNA;1958-04-05\r\n317;1958-04-12",
            "utf-8-sig",
        ),
        ('date\tco2\n"19580412"\t 317\n\n19580329\t316.1\n', "utf-8"),
    ],
)
def test_other_spellings_of_the_data_are_read(forecast, tmp_path, text, encoding):
    (tmp_path / "data.csv").write_bytes(text.encode(encoding))
    dates, ppm = forecast["read_weekly"](tmp_path / "data.csv")
    assert dates.astype(str).tolist() == ["1958-03-29", "1958-04-05", "1958-04-12"]
    np.testing.assert_array_equal(ppm, [316.1, np.nan, 317])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("date,co2\n", "no rows"),
        ("date,co2\n03/04/1958,316\n", "line 2: '03/04/1958' is not a date"),
        ("date,co2\n19580329,-99.99\n", "line 2: '-99.99' is not a concentration"),
        ("date,co2\n19580329,316,1\n", "line 2: .* more fields"),
        ("date,co2\n19580329,316\n19580329,317\n", "line 3: .* twice"),
        ("date,co2\n19580329,316\n19580330,317\n", "line 3: .* whole number of weeks"),
    ],
)
def test_bad_data_is_refused_with_its_line(forecast, tmp_path, text, message):
    (tmp_path / "data.csv").write_text(text)
    with pytest.raises(forecast["DataError"], match=message):
        forecast["read_weekly"](tmp_path / "data.csv")


def test_data_in_another_encoding_is_refused_by_name(forecast, tmp_path):
    (tmp_path / "data.csv").write_text("date,co2\n19580329,316\n", encoding="utf-16")
    with pytest.raises(forecast["DataError"], match="not UTF-8"):
        forecast["read_weekly"](tmp_path / "data.csv")
