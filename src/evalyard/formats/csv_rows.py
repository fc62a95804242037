"""A CSV or TSV file as a table of text. Cells stay as typed, and no row is dropped in silence."""

import csv
import io
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from evalyard.errors import InputError, Where, counted
from evalyard.formats.text import folded, read_text

MAX_CELL_CHARS = 16 * 2**20
_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 50


@dataclass(frozen=True)
class CsvRows:
    columns: dict[str, list[str]]
    lines: list[int]


def read_csv_rows(path: Path, known: Collection[str]) -> CsvRows:
    """`known` holds column names that may be there; they tell the header from a title above it."""
    csv.field_size_limit(MAX_CELL_CHARS)
    text = read_text(path)
    separator, titles = _layout(text, {folded(name) for name in known})
    rows = islice(_rows(path, text, separator), titles, None)
    header_line, header = next(rows, (1, []))
    names = [name.strip() for name in header]
    width = _used_width(names)
    for name, times in Counter(filter(None, names)).items():
        if times > 1:
            raise InputError(f'two columns are called "{name}". Rename one.', Where(path, header_line))

    lines, cells = [], []
    for line, row in rows:
        if len(row) < width or _used_width(row) > width:
            raise InputError(
                f"this row has {counted(len(row), 'cell')}, but the header on line {header_line} has {width}. "
                f"Give it one cell per column, with quotes around any that holds {separator!r} or a line break.",
                Where(path, line),
            )
        if row == header:
            raise InputError("this row repeats the header. Remove it.", Where(path, line))
        lines.append(line)
        cells.append(row)
    return CsvRows({name: [row[at] for row in cells] for at, name in enumerate(names) if name}, lines)


def _rows(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True)
    line = 1
    try:
        for row in reader:
            if _used_width(row):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        remedy = 'Close the quote that opens in this row, and write a quote inside a cell as "".'
        if "field limit" in str(error):
            remedy = "Shorten the cell, or close its quote."
        raise InputError(f"not valid CSV: {error}. {remedy}", Where(path, line)) from None


def _layout(text: str, known: set[str]) -> tuple[str, int]:
    """The separator, and how many rows stand above the header."""
    ranked = []
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text[: MAX_CELL_CHARS // 16], newline=""), delimiter=separator)
        sample = list(islice(filter(_used_width, reader), _SAMPLE_ROWS))
        if not sample:
            return separator, 0
        [(width, agreeing)] = Counter(map(_used_width, sample)).most_common(1)
        # A title has fewer cells than the header, so the header is wider than all that stands above it.
        filled = [sum(1 for cell in row if cell.strip()) for row in sample]
        headers = [at for at, count in enumerate(filled) if count > max(filled[:at], default=0)]
        names = {at: len(known.intersection(map(folded, sample[at]))) for at in headers}
        header = max(headers, key=lambda at: (names[at], _used_width(sample[at]) >= width))
        ranked.append(((names[header], filled[header] > 1, agreeing), separator, header))
    _, separator, header = max(ranked, key=lambda candidate: candidate[0])
    return separator, header


def _used_width(row: list[str]) -> int:
    """How many cells a row has, without the blank ones that spreadsheets pad it with."""
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width
