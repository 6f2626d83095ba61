"""Where a file's name places its frame in time: by a counter, a measure, a clock or a date."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePath

import numpy as np

from clap_pyro.data.readers.dates import MONTH, NAMED_DAY, read_dates
from clap_pyro.errors import warn

COUNTER = "the names' frame numbers"

Place = tuple[str, float]  # the rest of the name, with "#" for the time; and the time

_YEAR, _GAP = r"(?:19|20)\d\d", r"[-_.,:; ]"
_DAY = (
    rf"(?P<day>{_YEAR}(?:{_GAP}\d\d?{_GAP}\d\d?|[01]\d[0-3]\d|{_GAP}[01]\d(?!{_GAP}?\d))"
    rf"|\d\d?{_GAP}\d\d?{_GAP}{_YEAR}|{NAMED_DAY})"
)
_HOUR = r"(?P<h>[012]\d)[-_.:h]?(?P<m>[0-5]\d)(?:[-_.:m]?(?P<s>[0-5]\d)(?P<f>\.\d+)?)?"
_KINDS = {
    "the names' dates and times": rf"{_DAY}(?:[-_. t]*| at ){_HOUR}",
    "the names' dates": _DAY,
    "the names' clock times": r"(?P<h>\d\d)[-_.:h](?P<m>[0-5]\d)[-_.:m](?P<s>[0-5]\d)(?P<f>\.\d+)?",
    "the names' values": r"−?\d+[.,]\d+|−\d+|[1-9]\d{9,}",
}
_TIME_LABEL = re.compile(r"(?<![a-z])(t|tp|time|frame)[-_= ]?$")
_OTHER_LABEL = re.compile(r"(?<![a-z])([zcwsp]|ch|channel|pos|xy|slice|well|cam|camera)[-_= ]?$")


def split_number(stem: str) -> tuple[str, int] | None:
    """The rest of a name, in one case and with "#" for its last number, and that number."""
    match = re.fullmatch(r"(.*?)([0-9]+)([^0-9]*)", stem.casefold(), re.DOTALL)
    return (f"{match[1]}#{match[3]}", int(match[2])) if match else None


def natural_key(text: str) -> list[str | int]:
    """Sorts obj2 before obj10."""
    parts = re.split(r"([0-9]+)", text.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def place_names(
    paths: Iterable[PurePath], day_first: bool | None
) -> tuple[str, dict[PurePath, Place]]:
    """What orders the frames, and each one's place. Names of one form are read in one way."""
    forms: dict[str, dict[PurePath, str]] = defaultdict(dict)
    for path, stem in _with_minus_signs({path: path.stem.casefold() for path in paths}).items():
        forms[re.sub(rf"([-−+.,]*\d+|{MONTH})+", "#", stem)][path] = stem
    order, places = COUNTER, dict[PurePath, Place]()
    for stems in forms.values():
        every = "/".join(stems.values())
        for kind, pattern in _KINDS.items():
            found = _place(stems, pattern, day_first) if re.search(pattern, every) else {}
            if found and not _counts(found, kind):
                order = kind
                break
        else:
            found = _place(stems, "", day_first)
        places |= found or {path: place for path in stems if (place := split_number(path.stem))}
    return order, places


def _with_minus_signs(stems: dict[PurePath, str]) -> dict[PurePath, str]:
    """A hyphen is a sign where other names do without it, or where it follows a separator."""
    leads = {stem[: m.start()] for stem in stems.values() for m in re.finditer(r"\+?\d+", stem)}
    counts = any(re.search(r"-0*1(?![.,]?\d)", stem) for stem in stems.values())

    def sign(match: re.Match[str]) -> str:
        lead = match.string[: match.start()]
        return "−" if lead in leads or (lead[-1:] in "_=(" and not counts) else "-"

    return {path: re.sub(r"-(?=\d)", sign, stem) for path, stem in stems.items()}


def _place(
    stems: dict[PurePath, str], pattern: str, day_first: bool | None
) -> dict[PurePath, Place]:
    """The names' places, if their time is written as ``pattern``; without one, as whole numbers."""
    field = re.compile(rf"(?P<special>{pattern or '(?!)'})(?!\d)|\d+", re.ASCII)
    rows = [list(field.finditer(stem)) for stem in stems.values()]
    if len(set(map(len, rows))) > 1:
        return {}
    columns = list(zip(*rows, strict=True))
    time, spent = _time_field(columns, [path.parent for path in stems])
    if pattern and not any(match["special"] for match in columns[time]):
        return {}
    if not (values := _values(columns[time], day_first)):
        return {}
    places = {}
    for (path, rest), row, value in zip(stems.items(), rows, values, strict=True):
        for index in sorted(spent, reverse=True):
            rest = rest[: row[index].start()].removesuffix("+") + "#" + rest[row[index].end() :]
        places[path] = rest, value
    return places


def _time_field(columns: list[tuple], folders: list[PurePath]) -> tuple[int, set[int]]:
    """Which of the names' numbers is the time, and which say nothing of the sequence."""
    distinct = [len({*zip(folders, (m[0] for m in column), strict=True)}) for column in columns]
    varying = [k for k, count in enumerate(distinct) if count > len(set(folders))]
    unique = [k for k in varying if distinct[k] == len(folders)]
    labels = [match.string[: match.start()] for match, *_ in columns]
    timed = [
        k for k in varying if _TIME_LABEL.search(labels[k]) or columns[k][0].groupdict().get("day")
    ]
    time = varying[-1] if varying else len(columns) - 1
    if timed and (timed[-1] in unique or _OTHER_LABEL.search(labels[time])):
        time = timed[-1]
    elif timed and timed[-1] != time and not unique and not columns[timed[-1]][0]["special"]:
        warn(
            f"In names like {columns[0][0].string} the last number that changes is taken to count "
            "the frames. Confirm or change that with a --pattern like 'img_t#_*.png'."
        )
    elif unique:  # the one most like a counter
        digits = {k: [float(re.sub(r"\D", "", match[0])) for match in columns[k]] for k in unique}
        time = min(reversed(unique), key=lambda k: max(digits[k]) - min(digits[k]))
    return time, {time, *unique, *(k for k in varying if k > time and time in unique)}


def _values(matches: tuple[re.Match[str], ...], day_first: bool | None) -> list[float]:
    if not {"day", "h"} & matches[0].groupdict().keys():
        return [float(match[0].replace("−", "-").replace(",", ".")) for match in matches]
    if not all(match["special"] for match in matches):
        return []
    texts = []
    for parts in (defaultdict(str, match.groupdict("")) for match in matches):
        clock = f"{parts['h'] or 0}:{parts['m'] or '00'}:{parts['s'] or '00'}{parts['f']}"
        texts.append(f"{re.sub('[_,:; ]+', '-', parts['day'])} {clock}")
    seconds = read_dates(texts, day_first, what_matters=np.argsort)
    return [] if np.isnan(seconds).any() else seconds.tolist()


def _counts(places: dict[PurePath, Place], kind: str) -> bool:
    """Whether the last number is a plain counter after all, as in shot2.0001 or 01_02_03."""
    runs: dict[tuple, dict[int, float]] = defaultdict(dict)
    for path, (_, value) in places.items():
        rest, number = split_number(path.stem) or ("", 0)
        runs[path.parent, rest][number] = value
    steps = np.concatenate([np.diff(sorted(run)) for run in runs.values()])
    if not steps.size or any("-" in p.stem and value < 0 for p, (_, value) in places.items()):
        return False
    ticks = np.concatenate([np.diff(sorted(run.values())) for run in runs.values()])
    spans = sorted({(min(run.values()), max(run.values())) for run in runs.values()})
    # A measure carries over, as from 0.9 to 1.0. A counter starts afresh.
    gaps = np.array(spans)[1:, 0] - np.array(spans)[:-1, 1]
    carries = ticks.all() and ((gaps > 0) & (gaps <= 1.5 * np.median(ticks))).any()
    is_one_run = len(runs) == len({(path.parent, rest) for path, (rest, _) in places.items()})
    repeats = not is_one_run and len({frozenset(run) for run in runs.values()}) == 1
    if "dates" in kind:
        is_steady = np.median(steps) == 1 and np.ptp(ticks / steps) < 1e-3
        return is_steady and (is_one_run or ("times" in kind and not carries))
    return (np.median(steps) == 1 or repeats) and (is_one_run or not carries)
