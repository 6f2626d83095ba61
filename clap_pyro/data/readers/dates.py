"""Dates, in tables and in file names, through dateutil."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime

import numpy as np

from clap_pyro.errors import InputError

MONTH = (
    r"(?<![a-z])(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|(?:nov|dec)(?:ember)?)(?![a-z])"
)
NAMED_DAY = (
    (r"(?:\d\d?(?:st|nd|rd|th)?_M_(?:\d{4}|\d\d)|M_\d\d?(?:st|nd|rd|th)?_\d{4}|\d{4}_M_\d\d?)")
    .replace("_", "[-_./, ]*")
    .replace("M", MONTH)
)


def read_dates(
    texts: Sequence[str], day_first: bool | None, what_matters: Callable = np.diff
) -> np.ndarray:
    """Seconds, NaN where unreadable. Day and month may be in doubt only if it changes nothing."""
    leads = [match for text in texts if (match := re.match(r"(\d\d?)([-/.])(\d\d?)\2", text))]
    if day_first is None and any(int(lead[3]) > 12 for lead in leads):
        day_first = False
    elif day_first is None and (
        all(m[2] == "." for m in leads) or any(int(m[1]) > 12 for m in leads)
    ):
        day_first = True
    orders = (True, False) if day_first is None else (day_first,)
    readings = [np.array([_seconds(text, order) for text in texts]) for order in orders]
    if not np.array_equal(what_matters(readings[0]), what_matters(readings[-1]), equal_nan=True):
        raise InputError(
            f"in '{leads[0].string}' either the day or the month may come first. Give --day-first "
            "or --no-day-first, or write dates as 2024-01-31."
        )
    return readings[0]


def _seconds(text: str, day_first: bool) -> float:
    from dateutil.parser import parse

    def zone(name: str | None, offset: int | None) -> int:
        if name and offset is None:  # such as CST, which means several
            raise ValueError(name)
        return offset or 0

    text = re.sub(r"^(\d{4})[:.](\d\d)(?:[:.](\d\d?))?", r"\1-\2-\3", text).upper()  # as in EXIF
    day_first = day_first and not text[:4].isdigit()
    try:
        return parse(
            text, default=datetime(2000, 1, 1), dayfirst=day_first, tzinfos=zone
        ).timestamp()
    except (ValueError, OverflowError):
        return np.nan
