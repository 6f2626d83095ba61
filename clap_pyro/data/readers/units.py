"""Units of time and angle, as files spell them."""

import unicodedata

_SPELLINGS = {
    "ns": "nsec nanosecond",
    "µs": "us μs usec μsec microsecond \\u00b5s",  # the last is how ImageJ stores the letter
    "ms": "msec millisecond",
    "s": "sec second",
    "min": "minute",
    "h": "hr hour",
    "d": "day",
    "week": "",
    "year": "yr",
    "°": "deg degree",
    "rad": "radian",
}
_SYMBOLS = {word: unit for unit, words in _SPELLINGS.items() for word in (unit, *words.split())}

SECONDS = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86_400}


def symbol(spelling: str) -> str | None:
    """'Minutes' and 'min' alike give min. None if it is no unit that we know."""
    word = unicodedata.normalize("NFKC", spelling).strip(" .").lower()
    return _SYMBOLS.get(word) or (_SYMBOLS.get(word.removesuffix("s")) if word[2:] else None)
