"""Read a weekly series from a CSV file with the columns ``date`` and ``co2``."""

import csv
import datetime
import math
import re
from pathlib import Path

import numpy as np

COLUMNS = ("date", "co2")
DELIMITERS = ",;\t|"
MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}


class DataError(Exception):
    """The file cannot be used. The message says where, and why."""


def read_weekly(path):
    """Every week from the first date to the last, and its value: NaN where there is none."""
    values = {}
    for line, date, value in _records(path):
        try:
            day = _date(date)
            if day in values:
                raise DataError(f"{day} appears twice; keep one row a week")
            if (day - next(iter(values), day)).days % 7:
                raise DataError(f"{day} is not a whole number of weeks from the first date")
            values[day] = _concentration(value)
        except DataError as error:
            raise DataError(f"{path}, line {line}: {error}") from None
    if not values:
        raise DataError(f"{path} has a header and no rows")
    week = np.timedelta64(7, "D")
    dates = np.arange(np.datetime64(min(values)), np.datetime64(max(values)) + week, week)
    return dates, np.array([values.get(day, math.nan) for day in dates.tolist()])


def _records(path):
    """The line number, date and value of each row under the header."""
    try:
        lines = Path(path).read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from None
    start = next((i for i, line in enumerate(lines) if _is_header(line)), None)
    if start is None:
        raise DataError(f"{path} has no header line with the columns date and co2, or is not UTF-8")
    delimiter = csv.Sniffer().sniff(lines[start], DELIMITERS).delimiter
    names = _fields(lines[start].lower(), delimiter)
    for number, line in enumerate(lines[start + 1 :], start + 2):
        fields = _fields(line, delimiter)
        if any(fields) and not fields[0].startswith("#"):
            if any(fields[len(names) :]):
                raise DataError(f"{path}, line {number}: {line!r} has more fields than the header")
            yield number, *(dict(zip(names, fields)).get(name, "") for name in COLUMNS)


def _fields(line, delimiter):
    # A line at a time, so that a stray quote cannot swallow the rows after it.
    return [x.strip() for x in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _is_header(line):
    return set(COLUMNS) <= {name.strip(' "') for name in re.split(f"[{DELIMITERS}]", line.lower())}


def _date(text):
    try:
        return datetime.datetime.fromisoformat(text).date()
    except ValueError:
        raise DataError(f"{text!r} is not a date; write it as 1958-03-29 or 19580329") from None


def _concentration(text):
    if text.lower() in MISSING:
        return math.nan
    try:
        # Before three digits, a comma could also be a thousands separator.
        value = float(re.sub(r",(?=\d\d?$)", ".", text))
    except ValueError:
        value = math.nan
    if not 0 < value < 1e6:
        raise DataError(f"{text!r} is not a concentration in ppm; leave a missing value empty")
    return value
