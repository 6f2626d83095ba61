"""Numbers, durations and dates, as spreadsheets write them."""

import math
import re

import numpy as np

from clap_pyro.data.readers.dates import MONTH, NAMED_DAY, read_dates
from clap_pyro.data.readers.options import ReadOptions
from clap_pyro.errors import InputError

_BLANKS = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})
_UNIT = "°|%|deg|degrees?|rad|[mμu]?s|secs?|seconds?|min|h|[mc]?m"
_NUMBER = re.compile(
    rf"(?P<number>[-+]?(?:\d[\d.,' ]*?|[.,]\d+)(?:e[-+]?\d+)?) ?(?P<unit>{_UNIT})?", re.ASCII
)
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?) ?(am|pm)?")
_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?:{NAMED_DAY}|{MONTH} +\d\d?|\d{{4}}:\d\d:\d\d(?= )|\d{{8}}(?=t)"
    r"|\d{1,4}([-/.])\d\d?\1(?:\d{4}|\d\d?))(?:,?[ t].+)?"
)
_GROUPED = r"[-+]?[1-9]\d{0,2}([.,' ])\d{3}(?:\1\d{3})*"


def is_blank(cell: str) -> bool:
    return cell.casefold() in _BLANKS


def is_value(cell: str) -> bool:
    text = _plain(cell)
    return any(pattern.fullmatch(text) for pattern in (_NUMBER, _CLOCK, _DATE))


def is_unit(cell: str) -> bool:
    return bool(re.fullmatch(rf"{_UNIT}|px|[(\[]\D*[)\]]", cell))


def unit_of(column: list[str]) -> str:
    """The unit that follows its numbers, as in '5 min'."""
    matches = (_NUMBER.fullmatch(_plain(cell)) for cell in column)
    return next((match["unit"] for match in matches if match and match["unit"]), "")


def whole_number(cell: str) -> int | None:
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return None
    return int(value) if value.is_integer() else None


def parse_column(
    cells: dict[int, str], options: ReadOptions, delimiter: str
) -> tuple[list[float], str]:
    """Each line's value, NaN where blank, and their kind. Clocks and dates become seconds."""
    texts = {line: _plain(cell) for line, cell in cells.items() if not is_blank(cell)}
    dates = {line: text for line, text in texts.items() if _DATE.fullmatch(text)}
    numbers = {
        k: m for k, text in texts.items() if k not in dates and (m := _NUMBER.fullmatch(text))
    }
    if len(units := sorted({match["unit"] for match in numbers.values() if match["unit"]})) > 1:
        raise InputError(f"one column mixes the units {' and '.join(units)}. Use one unit.")
    if numbers:
        digits = {line: match["number"] for line, match in numbers.items()}
        values = _numbers(digits, options.csv_decimal, delimiter)
    elif dates:
        values = dict(zip(dates, read_dates(list(dates.values()), options.day_first), strict=True))
    else:
        values = {line: _clock_seconds(text) for line, text in texts.items()}
    for line in texts:
        if not np.isfinite(values.get(line, np.nan)):
            raise InputError(
                f"line {line}: cannot read '{cells[line]}' like the rest of its column. Write "
                "plain numbers, times as 1:02:03.5, or dates as 2024-01-31 13:02:03."
            )
    kind = "number" if numbers else "date" if dates else "clock"
    return [values.get(line, np.nan) for line in cells], kind


def _plain(cell: str) -> str:
    text = cell.replace("−", "-").replace("–", "-").replace("’", "'")
    text = re.sub(r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2", text)  # as accountants write minus
    return text.lower().removeprefix("'").removeprefix("=").strip('"')


def _numbers(texts: dict[int, str], decimal: str | None, delimiter: str) -> dict[int, float]:
    """By the decimal mark that reads more of them. It may be in doubt only if nothing changes."""
    point, comma = ({k: _number(t, decimal or mark) for k, t in texts.items()} for mark in ".,")
    lead = sum(map(math.isnan, comma.values())) - sum(map(math.isnan, point.values()))
    for line, text in texts.items():
        # 1.234 is a fraction, except in the semicolon files of countries that write 1,5.
        if not lead and abs(point[line] - comma[line]) > 0 and ("," in text or delimiter == ";"):
            raise InputError(
                f"line {line}: '{text}' could be a fraction or thousands. "
                "Name the decimal mark with --csv-decimal , or --csv-decimal ."
            )
    return comma if lead < 0 else point


def _number(text: str, decimal: str) -> float:
    whole, mark, fraction = text.strip().partition(decimal)
    if re.fullmatch(_GROUPED, whole):
        whole = re.sub("[.,' ]", "", whole)
    try:
        return np.nan if "." in whole else float(f"{whole}.{fraction}" if mark else whole)
    except ValueError:
        return np.nan


def _clock_seconds(text: str) -> float:
    if not (clock := _CLOCK.fullmatch(text)):
        return np.nan
    parts = [float(part.replace(",", ".")) for part in clock.groups()[:3] if part]
    hours, minutes, seconds = [*parts, 0][:3] if clock[4] else [0, *parts][-3:]
    if clock[4]:
        hours = hours % 12 + 12 * (clock[4] == "pm")
    return 3600 * hours + 60 * minutes + seconds
