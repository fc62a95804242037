"""Any dataset file as a relation whose columns read alike: a row is a JSON object."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import pyarrow as pa

from evalyard.database import Connection, file_literal, identifier, json_path, parquet
from evalyard.errors import InputError, Where, shown
from evalyard.formats.csv_rows import read_csv_rows
from evalyard.formats.grid import Grid
from evalyard.formats.json_rows import open_json_rows
from evalyard.formats.text import suffix
from evalyard.formats.values import Column


@dataclass(frozen=True)
class Source:
    """`relation` has `ordinality`, a row's place in the file counted from 1."""

    path: Path
    relation: str
    columns: dict[str, Column]
    # A row's place in the words of its format: "line 12" or "row 11".
    locate: Callable[[int], str]
    # How a column reads when it holds expected answers or contexts, where that differs.
    references: dict[str, Column] = field(default_factory=dict)
    # As in CSV, where a number is text too.
    all_text: bool = False
    # Where the file was fetched from.
    address: str | None = None


def open_source(con: Connection, path: Path, scratch: Path, known: Collection[str], sheet: str | None) -> Source:
    match suffix(path):
        case ".parquet" | ".pq":
            return _parquet(con, path)
        case ".jsonl" | ".ndjson" | ".json":
            return _json(con, path, scratch)
        case ".csv" | ".tsv":
            return _grid(con, path, read_csv_rows(path, known), "line")
        case ".xlsx":
            from evalyard.formats.sheet_rows import read_sheet_rows

            return _grid(con, path, read_sheet_rows(path, known, sheet), "row")
    raise InputError(f"The dataset {shown(path)} must end in .parquet, .jsonl, .json, .csv, .tsv or .xlsx.")


def _parquet(con: Connection, path: Path) -> Source:
    try:
        described = con.sql(f"FROM {parquet(path)}")
    except duckdb.Error as error:
        raise InputError(f"is not a readable Parquet file ({error}). Export it again.", Where(path)) from None
    columns, selected = {}, ["file_row_number + 1 AS ordinality"]
    for index, (name, kind) in enumerate(zip(described.columns, described.types, strict=True)):
        value, alias = identifier(name), f"c{index}"
        if kind.id in ("float", "double"):
            # pandas writes a missing number as NaN.
            value = f"CASE WHEN NOT isnan({value}) THEN {value} END"
        elif kind.id == "blob":
            value = f"base64({value})"
        selected.append(f"{value} AS {alias}")
        columns[name] = Column.of_text(alias) if str(kind) == "VARCHAR" else Column.of_json(f"to_json({alias})")
    reader = f"read_parquet({file_literal(path)}, hive_partitioning = false, file_row_number = true)"
    return Source(path, f"(SELECT {', '.join(selected)} FROM {reader})", columns, "row {}".format)


def _json(con: Connection, path: Path, scratch: Path) -> Source:
    rows = open_json_rows(con, path, scratch)
    columns = {key: Column.at("json", json_path([key])) for key in rows.keys if key}
    return Source(path, rows.relation, columns, lambda ordinal: f"line {rows.where(ordinal).line}")


def _grid(con: Connection, path: Path, rows: Grid, unit: str) -> Source:
    arrays = {f"c{index}": pa.array(cells, pa.large_string()) for index, cells in enumerate(rows.columns.values())}
    con.register("grid", pa.table({"ordinality": pa.arange(1, len(rows.lines) + 1), **arrays}))
    columns, references = {}, {}
    for name, alias in zip(rows.columns, arrays, strict=True):
        columns[name] = Column.of_text(alias)
        # A cell can say "no answer" only by being blank, and hold a list only as JSON.
        nested = f"(regexp_matches({alias}, '^\\s*[\\[{{]') AND json_valid({alias}))"
        references[name] = Column.of_flagged(f"CASE WHEN trim({alias}) != '' THEN {alias} END", nested)
    return Source(path, "grid", columns, lambda ordinal: f"{unit} {rows.lines[ordinal - 1]}", references, all_text=True)
