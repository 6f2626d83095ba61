"""Numbers, durations and dates, as spreadsheets write them."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from clap_pyro.errors import InputError

_BLANKS = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})
_NUMBER = re.compile(
    r"(?P<number>[-+]?(?:\d[\d.,' ]*?|[.,]\d+)(?:e[-+]?\d+)?) ?"
    r"(?P<unit>°|º|%|deg|degrees?|rad|[mµu]?s|secs?|seconds?|min|h|[mc]?m)?",
    re.ASCII,
)
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?) ?(am|pm)?")
_DATE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d.*")
_GROUPED = r"[-+]?[1-9]\d{0,2}(?:%s\d{3})+"


def is_blank(cell: str) -> bool:
    return cell.casefold() in _BLANKS


def is_value(cell: str) -> bool:
    text = _plain(cell)
    return any(pattern.fullmatch(text) for pattern in (_NUMBER, _CLOCK, _DATE))


def is_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell))


def parse_column(
    cells: Sequence[str], lines: Sequence[int], decimal: str | None, delimiter: str
) -> np.ndarray:
    """Floats, NaN where blank. Clock times and dates become seconds."""
    texts = {
        line: _plain(cell) for line, cell in zip(lines, cells, strict=True) if not is_blank(cell)
    }
    numbers = {line: match for line, text in texts.items() if (match := _NUMBER.fullmatch(text))}
    units = sorted({match["unit"] for match in numbers.values() if match["unit"]})
    if len(units) > 1:
        raise InputError(f"one column mixes the units {' and '.join(units)}. Use one unit.")
    decimal = decimal or _decimal_mark({k: m["number"] for k, m in numbers.items()}, delimiter)
    values = {}
    for line, text in texts.items():
        try:
            values[line] = _number(numbers[line]["number"], decimal) if numbers else _seconds(text)
        except (KeyError, ValueError):
            raise InputError(
                f"line {line}: cannot read '{text}' like the rest of its column. Write plain "
                "numbers, times as 1:02:03.5, or dates as 2024-01-31 13:02:03."
            ) from None
    return np.array([values.get(line, np.nan) for line in lines])


def _plain(cell: str) -> str:
    text = re.sub(r"\s", " ", cell).replace("−", "-").replace("–", "-").replace("’", "'")
    return text.lower().removeprefix("'").removeprefix("=").strip('"')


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


def _seconds(text: str) -> float:
    if clock := _CLOCK.fullmatch(text):
        parts = [float(part.replace(",", ".")) for part in clock.groups()[:3] if part]
        if clock[4]:
            parts = [parts[0] % 12 + 12 * (clock[4] == "pm"), *parts[1:], 0][:3]
        return sum(part * 60**place for place, part in enumerate(reversed(parts)))
    moment = datetime.fromisoformat(text.upper().replace("/", "-"))
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
