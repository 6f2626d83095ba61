"""Numbers, durations and dates, as spreadsheets write them."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, time

import numpy as np

from clap_pyro.errors import InputError

_BLANKS = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})
_UNIT = "°|º|%|deg|degrees?|rad|[mµu]?s|secs?|seconds?|min|h|[mc]?m"
_NUMBER = re.compile(
    rf"(?P<number>[-+]?(?:\d[\d.,' ]*?|[.,]\d+)(?:e[-+]?\d+)?) ?(?P<unit>{_UNIT})?", re.ASCII
)
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?) ?(am|pm)?")
_DATE = re.compile(r"(\d{1,4})([-/.])(\d\d?)\2(\d{4}|\d\d?)(?:,?[ t](.+))?", re.IGNORECASE)
_GROUPED = r"[-+]?[1-9]\d{0,2}(?:%s\d{3})+"


def is_blank(cell: str) -> bool:
    return cell.casefold() in _BLANKS


def is_value(cell: str) -> bool:
    text = _plain(cell)
    return any(pattern.fullmatch(text) for pattern in (_NUMBER, _CLOCK, _DATE))


def is_unit(cell: str) -> bool:
    return bool(re.fullmatch(rf"{_UNIT}|[(\[]\D*[)\]]", cell))


def whole_number(cell: str) -> int | None:
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return None
    return int(value) if value.is_integer() else None


def is_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell))


def parse_column(
    cells: Sequence[str], lines: Sequence[int], decimal: str | None, delimiter: str
) -> np.ndarray:
    """Floats, NaN where blank. Clock times and dates become seconds."""
    texts = {
        line: _plain(cell) for line, cell in zip(lines, cells, strict=True) if not is_blank(cell)
    }
    numbers = {line: match for line, text in texts.items() if (match := _as_number(text))}
    units = sorted({match["unit"] for match in numbers.values() if match["unit"]})
    if len(units) > 1:
        raise InputError(f"one column mixes the units {' and '.join(units)}. Use one unit.")
    decimal = decimal or _decimal_mark({k: m["number"] for k, m in numbers.items()}, delimiter)
    day_first = not numbers and _is_day_first(texts)
    values = {}
    for line, text in texts.items():
        try:
            if numbers:
                values[line] = _number(numbers[line]["number"], decimal)
            else:
                values[line] = _seconds(text, day_first)
        except (KeyError, ValueError):
            raise InputError(
                f"line {line}: cannot read '{text}' like the rest of its column. Write plain "
                "numbers, times as 1:02:03.5, or dates as 2024-01-31 13:02:03."
            ) from None
    return np.array([values.get(line, np.nan) for line in lines])


def _plain(cell: str) -> str:
    text = re.sub(r"\s", " ", cell).replace("−", "-").replace("–", "-").replace("’", "'")
    return text.lower().removeprefix("'").removeprefix("=").strip('"')


def _as_number(text: str) -> re.Match[str] | None:
    return None if is_date(text) else _NUMBER.fullmatch(text)


def _decimal_mark(numbers: dict[int, str], delimiter: str) -> str:
    doubtful = None
    for line, text in numbers.items():
        marks = re.findall("[.,]", text)
        if not marks:
            continue
        if len(set(marks)) == 2 or not re.fullmatch(_GROUPED % "[.,]", text):
            return marks[-1]
        if len(marks) > 1:
            return "." if marks[0] == "," else ","
        # 1.234 is a fraction, except in the semicolon files of countries that write 1,5.
        if marks == [","] or delimiter == ";":
            doubtful = doubtful or (line, text)
    if doubtful:
        raise InputError(
            f"line {doubtful[0]}: '{doubtful[1]}' could be a fraction or thousands. "
            "Name the decimal mark with --csv-decimal , or --csv-decimal ."
        )
    return "."


def _number(text: str, decimal: str) -> float:
    whole, mark, fraction = text.strip().partition(decimal)
    if re.fullmatch(_GROUPED % "[.,' ]", whole):
        whole = re.sub("[.,' ]", "", whole)
    if "." in whole:
        raise ValueError(text)
    value = float(f"{whole}.{fraction}" if mark else whole)
    if not np.isfinite(value):
        raise ValueError(text)
    return value


def _is_day_first(texts: dict[int, str]) -> bool:
    """Inputs count from the first frame, so within a single day either reading will do."""
    dates = {line: _DATE.fullmatch(text) for line, text in texts.items()}
    dates_by_line = {line: date for line, date in dates.items() if date and len(date[1]) < 4}
    days = {(int(date[1]), int(date[3]), date[4]) for date in dates_by_line.values()}
    if any(second > 12 for _, second, _ in days):
        return False
    is_dotted = all(date[2] == "." for date in dates_by_line.values())
    if len(days) < 2 or is_dotted or any(first > 12 for first, *_ in days):
        return True
    line = min(dates_by_line)
    raise InputError(
        f"line {line}: in '{texts[line]}' either the day or the month may come first. "
        "Write dates as 2024-01-31 13:02:03."
    )


def _seconds(text: str, day_first: bool) -> float:
    if clock := _CLOCK.fullmatch(text):
        return _clock_seconds(clock, hours_first=bool(clock[4]))
    date = _DATE.fullmatch(text)
    if not date:
        raise ValueError(text)
    year, month, day = map(int, date.group(1, 3, 4))
    if len(date[1]) < 4:
        year, month, day = (day, month, year) if day_first else (day, year, month)
    midnight = datetime(year + 2000 * (year < 100), month, day, tzinfo=UTC)
    if clock := _CLOCK.fullmatch(date[5] or "0:00"):
        return midnight.timestamp() + _clock_seconds(clock, hours_first=True)
    moment = time.fromisoformat(date[5].upper())
    return datetime.combine(midnight, moment, moment.tzinfo or UTC).timestamp()


def _clock_seconds(clock: re.Match[str], hours_first: bool) -> float:
    parts = [float(part.replace(",", ".")) for part in clock.groups()[:3] if part]
    hours, minutes, seconds = [*parts, 0][:3] if hours_first else [0, *parts][-3:]
    if clock[4]:
        hours = hours % 12 + 12 * (clock[4] == "pm")
    return 3600 * hours + 60 * minutes + seconds
