"""A CSV file as a header and rows, whatever its encoding, delimiter and surroundings."""

import csv
import io
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import mode

from clap_pyro.data.readers import cells
from clap_pyro.data.readers.columns import role, words
from clap_pyro.data.readers.failures import decoding
from clap_pyro.data.readers.options import ReadOptions
from clap_pyro.data.readers.units import symbol
from clap_pyro.errors import InputError

_Rows = dict[int, list[str]]

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


@dataclass(frozen=True)
class Table:
    header: list[str]  # empty names where the file has none
    lines: list[int]
    columns: list[list[str]]
    delimiter: str
    units: list[str]  # the row of them under the header, if there is one

    def parse(self, index: int, options: ReadOptions) -> tuple[list[float], str]:
        column = dict(zip(self.lines, self.columns[index], strict=True))
        if re.search(r"\bh+:m+(in)?\b(?!:)", self.header[index].lower()):  # Else 2:03 is m:ss.
            column = {k: re.sub(r"^\d+:\d\d$", r"\g<0>:00", cell) for k, cell in column.items()}
        return cells.parse_column(column, options, self.delimiter)

    def unit(self, index: int) -> str:
        """From a column's cells, its row of units or its title, as in 'time (min)'. Or nothing."""
        title, below = self.header[index], "".join(self.units[index : index + 1])
        bracketed = "".join(re.findall(r"[(\[]([^)\]]*)[)\]]", title)[:1])
        stated = cells.unit_of(self.columns[index]) or below.strip("()[]") or bracketed
        if stated:
            return symbol(stated) or stated
        return next(filter(None, map(symbol, reversed(words(title)))), "")


def read_table(path: Path) -> Table:
    import clevercsv

    with decoding(path) as file:
        text = _text(file.read())
        dialect = clevercsv.Detector().detect(text[:8000], delimiters=list(",;\t|"))
        delimiter = (dialect and dialect.delimiter) or ","
        rows = _rows(text, delimiter)
        filled = [line for line, row in rows.items() if any(map(cells.is_value, row))]
        if not filled:
            raise InputError("the table holds no numbers. Give a column of times or angles.")
        top = _find_header(rows, filled)
        header = rows.get(top, [])
        if len(header) == 1 and any(len(rows[line]) > 1 for line in filled if line > top):
            rows = _rows(text, "\t")  # the commas are the values' own, as in 0,5 or May 1, 2024
        below = [line for line in filled if line > top]
        names = _repeated_names(header, [rows[line] for line in below])
        body = {
            line: row
            for line, row in rows.items()
            if top < line <= below[-1] and row != header
            if row[0] in names or not _is_remark(row, line < below[0])
        }
        if header and (wide := [line for line, row in body.items() if len(row) > len(header)]):
            raise InputError(
                f"line {wide[0]} has more cells than the header. Name every column, and quote "
                "numbers that have a decimal comma."
            )
        width = max(map(len, [header, *body.values()]))
        columns = [[row[i] if row[i:] else "" for row in body.values()] for i in range(width)]
        titles = [title.lstrip("# ") for title in header] or [""] * width
        units = [row for line, row in rows.items() if top < line < below[0] and _is_units(row)]
        return Table(titles, list(body), columns, delimiter, next(iter(units), []))


def _text(content: bytes) -> str:
    import charset_normalizer

    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError("this is a workbook. Save its sheet as CSV.")
    text = str(charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=99).best())
    text = unicodedata.normalize("NFKC", re.sub("[\0\x1a\u200b\ufeff]", "", text).replace("º", "°"))
    return re.sub(r"\A\"?sep=.\"?", "", re.sub("\r\n?", "\n", text))


def _rows(text: str, delimiter: str) -> _Rows:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = {}
    for raw in reader:
        row = [cell.strip() for cell in raw]
        if any(row):
            rows[reader.line_num] = row[: max(i for i, cell in enumerate(row) if cell) + 1]
    return rows


def _find_header(rows: _Rows, filled: list[int]) -> int:
    """The header's line, or the line above the data: titles and notes may come before it."""
    width, valued = mode(len(rows[line]) for line in filled), set(filled)
    above = [line for line in rows if line <= filled[len(filled) // 2] and line not in valued]
    wide = [line for line in above if len(rows[line]) >= width]
    if not wide and all(cells.is_value(",".join(rows[line])) for line in filled):
        wide = above  # one column, which commas have split
    return max(
        [line for line in wide if line < filled[0]] or wide[:1],
        key=lambda line: (not _is_units(rows[line]), sum(bool(role(c)) for c in rows[line]), line),
        default=filled[0] - 1,
    )


def _is_units(row: list[str]) -> bool:
    units = [cell for cell in row if not cells.is_blank(cell)]
    return bool(units) and all(map(cells.is_unit, units))


def _repeated_names(header: list[str], rows: list[list[str]]) -> set[str]:
    """Those that start several rows, such as a sequence called "#1" or "mean field"."""
    if not header or role(header[0]) in ("input", "frame"):
        return set()
    return {name for name, count in Counter(row[0] for row in rows).items() if name and count > 1}


def _is_remark(row: list[str], is_above_values: bool) -> bool:
    first = next(cell for cell in row if cell)
    is_comment = re.match(r"#(?!N/A|[A-Z/0]+[!?])", first)  # but not a spreadsheet's #DIV/0!
    is_sum = words(first)[:1] in (["total"], ["sum"], ["mean"], ["average"])
    is_note = is_above_values and not any(cells.is_blank(c) and c != "-" for c in row)
    return is_note or is_sum or bool(is_comment) or _is_units(row)
