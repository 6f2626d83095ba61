"""A CSV file as a header and rows, whatever its encoding, delimiter and surroundings."""

import codecs
import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from clap_pyro.data.readers import cells
from clap_pyro.data.readers.failures import decoding
from clap_pyro.data.readers.titles import is_known, words
from clap_pyro.errors import InputError

_Rows = dict[int, list[str]]


@dataclass(frozen=True)
class Table:
    header: list[str]  # empty names where the file has none
    rows: _Rows  # by line number, each as wide as the header
    delimiter: str

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.rows.values()]

    def title(self, index: int) -> str:
        return self.header[index] or str(index + 1)

    def values(self, index: int, decimal: str | None) -> list[float]:
        column = self.column(index)
        return cells.parse_column(column, list(self.rows), decimal, self.delimiter).tolist()

    def find(self, name: str, flag: str) -> int:
        """The column with this name, or with this number from 1."""
        for spelling in (words, lambda text: words(text)[:1]):
            found = [i for i, title in enumerate(self.header) if spelling(title) == words(name)]
            if len(found) == 1:
                return found[0]
        if name.isdecimal() and 1 <= int(name) <= len(self.header):
            return int(name) - 1
        titles = ", ".join(map(self.title, range(len(self.header))))
        raise InputError(f"{flag} {name}: no single column is called that. Choose from {titles}.")


def read_table(path: Path) -> Table:
    with decoding(path):
        text = _decode(path.read_bytes())
        delimiter, rows = _split(text)
        filled = [line for line, row in rows.items() if any(map(cells.is_value, row))]
        if not filled:
            raise InputError("the table holds no numbers. Give a column of times or angles.")
        header_line = _find_header(rows, filled)
        header = rows.get(header_line, [])
        body = {
            line: row
            for line, row in rows.items()
            if line > header_line and row != header and not _is_remark(row, line > filled[-1])
        }
        width = max(map(len, [header, *body.values()]))
        if header and width > len(header):
            line = next(line for line, row in body.items() if len(row) > len(header))
            raise InputError(
                f"line {line} has more cells than the header. Name every column, and quote "
                "numbers that have a decimal comma."
            )
        padded = {line: row + [""] * (width - len(row)) for line, row in body.items()}
        return Table([title.lstrip("# ") for title in header] or [""] * width, padded, delimiter)


def _decode(content: bytes) -> str:
    if content.startswith(b"PK\x03\x04"):
        raise InputError("this is a workbook. Save its sheet as CSV.")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16")
    if b"\0" in content[:2]:
        return content.decode("utf-16-le" if content[0] else "utf-16-be")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")


def _split(text: str) -> tuple[str, _Rows]:
    """Try each delimiter. Commas come last, since they may be decimal marks."""
    text = re.sub(r"\A\"?sep=.\"?", "", text.rstrip("\x1a"))
    for delimiter in "\t;|,":
        rows = _rows(text, delimiter)
        is_used = 2 * sum(len(row) > 1 for row in rows.values()) >= len(rows) > 0
        if is_used and (delimiter != "," or not _is_one_column(rows)):
            return delimiter, {line: _trimmed(row) for line, row in rows.items()}
    return ",", {line: _trimmed(row) for line, row in _rows(text, "\t").items()}


def _is_one_column(rows: _Rows) -> bool:
    """Whether commas split 0,5 under a header of a single cell."""
    first, *others = rows.values()
    is_title = len(first) == 1 and not cells.is_value(first[0])
    return is_title and all(re.fullmatch(r"-?\d+(,\d+)?", ",".join(row)) for row in others)


def _rows(text: str, delimiter: str) -> _Rows:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows = {}
    for raw in reader:
        row = [cell.strip().strip("\u200b\ufeff") for cell in raw]
        if any(row):
            rows[reader.line_num] = row
    return rows


def _trimmed(row: list[str]) -> list[str]:
    return row[: max(index for index, cell in enumerate(row) if cell) + 1]


def _find_header(rows: _Rows, filled: list[int]) -> int:
    """The header's line, or the line above the data: titles and notes may come before it."""
    width = Counter(len(rows[line]) for line in filled).most_common(1)[0][0]
    middle = filled[len(filled) // 2]
    valued = set(filled)
    above = [line for line in rows if line < middle and line not in valued]
    wide = [line for line in above if len(rows[line]) >= width]
    if not wide:
        return filled[0] - 1
    leading = [line for line in wide if line < filled[0]] or wide[:1]
    return max(leading, key=lambda line: _likeness_to_header(rows[line], line))


def _likeness_to_header(row: list[str], line: int) -> tuple[bool, int, int]:
    return not _is_units(row), sum(map(is_known, row)), line


def _is_units(row: list[str]) -> bool:
    units = [cell for cell in row if not cells.is_blank(cell)]
    return bool(units) and all(map(cells.is_unit, units))


def _is_remark(row: list[str], is_footer: bool) -> bool:
    first = next(cell for cell in row if cell)
    is_comment = re.match(r"#(?!N/A|[A-Z/0]+[!?])", first)  # but not a spreadsheet's #DIV/0!
    is_sum = words(first)[:1] in (["total"], ["sum"], ["mean"], ["average"])
    return is_footer or is_sum or bool(is_comment) or _is_units(row)
