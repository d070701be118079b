"""Read a weekly series from a CSV file with the columns ``date`` and ``co2``."""

import codecs
import csv
import datetime
import math
import re
from pathlib import Path

import numpy as np

COLUMNS = ("date", "co2")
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


def _text(path):
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from None
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if wide else "utf-8-sig", errors="replace")


def _records(path):
    """The line number, date and value of each row under the header."""
    lines = enumerate(_text(path).splitlines(), 1)
    delimiter, names = _header(path, lines)
    for number, line in lines:
        fields = _fields(line, delimiter)
        if not any(fields) or fields[0].startswith("#"):
            continue
        if any(fields[len(names) :]):
            raise DataError(f"{path}, line {number}: {line!r} has more fields than the header")
        row = dict(zip(names, fields))
        yield number, *(row.get(name, "") for name in COLUMNS)


def _header(path, lines):
    for _, line in lines:
        for delimiter in ",;\t|":
            names = [name.lower() for name in _fields(line, delimiter)]
            if set(COLUMNS) <= set(names):
                return delimiter, names
    raise DataError(f"{path} has no header line with the columns date and co2")


def _fields(line, delimiter):
    try:
        fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        fields = [line]  # not a table; the caller's message will say what is wanted
    return [field.strip() for field in fields]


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
