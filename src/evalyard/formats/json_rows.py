"""A file of JSON objects (JSONL, or a JSON array) as a DuckDB relation.

DuckDB reads well-formed JSONL in place. It gives wrong line numbers and refuses a whole file over one
oddity, so any other file is parsed here, which either names the true line or yields a clean copy.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from uuid import uuid4

import duckdb

from evalyard.database import Connection, file_literal
from evalyard.errors import InputError, Where, clipped
from evalyard.formats.text import read_text, suffix
from evalyard.formats.values import to_json

MAX_LINE_BYTES = 16 * 2**20

_BETWEEN = re.compile(r"[\s,\ufeff]*")
_WRAPPERS = {"data", "rows", "items", "records", "results", "examples", "outputs"}


@dataclass(frozen=True)
class JsonRows:
    """`relation` has a row per object: its `json`, and its `ordinality`, counted from 1."""

    path: Path
    relation: str
    count: int
    keys: list[str]

    def where(self, ordinal: int) -> Where:
        line, _ = next(islice(_objects(self.path), ordinal - 1, None))
        return Where(self.path, line)


def open_json_rows(con: Connection, path: Path, scratch: Path) -> JsonRows:
    if suffix(path) != ".json":
        try:
            rows, regular = _survey(con, path, path)
            if regular:
                return rows
        except (duckdb.InvalidInputException, duckdb.IOException, duckdb.PermissionException):
            pass
    clean = scratch / f"{uuid4().hex}.jsonl"
    with clean.open("wb") as file:
        for line, value in _objects(path):
            encoded = to_json(value).encode()
            if len(encoded) >= MAX_LINE_BYTES:
                message = f"this row is larger than {MAX_LINE_BYTES // 2**20} MB. Shorten or remove it."
                raise InputError(message, Where(path, line))
            file.write(encoded + b"\n")
    return _survey(con, path, clean)[0]


def _survey(con: Connection, path: Path, readable: Path) -> tuple[JsonRows, bool]:
    """The rows, and whether all of them are objects that repeat no key."""
    relation = (
        f"(SELECT json, ordinality FROM read_ndjson_objects({file_literal(readable)}, "
        f"maximum_object_size = {MAX_LINE_BYTES}, hive_partitioning = false) WITH ORDINALITY)"
    )
    by_shape = f"SELECT json_keys(json), count(*) FROM {relation} GROUP BY 1"
    shapes = con.sql(by_shape).fetchall()
    if len(shapes) > 1:
        # Numbering the lines takes one core, so it is left out where their order cannot matter.
        shapes = con.sql(f"{by_shape} ORDER BY min(ordinality)").fetchall()
    keys = list(dict.fromkeys(key for shape, _ in shapes for key in shape))
    regular = bool(shapes) and all(shape and len(set(shape)) == len(shape) for shape, _ in shapes)
    return JsonRows(path, relation, sum(count for _, count in shapes), keys), regular


def _objects(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object of the file, with the line on which it starts."""
    text = read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    start, end = _bounds(text, path)
    decoder, line, counted_to = json.JSONDecoder(), 1, 0
    while (start := _skip(text, start)) < end:
        line += text.count("\n", counted_to, start)
        counted_to = start
        try:
            value, start = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise InputError(_malformed(error, text, start), Where(path, line)) from None
        if not isinstance(value, dict):
            message = f'expected an object such as {{"id": ...}}, found {clipped(to_json(value), 60)}.'
            raise InputError(f"{message} Write one object per row.", Where(path, line))
        yield line, value


def _bounds(text: str, path: Path) -> tuple[int, int]:
    """Where the objects stand: in the whole text, in an array, or in an array under a key like "data"."""
    start = _skip(text, 0)
    if text.startswith("[", start) and text.rstrip().endswith("]"):
        return start + 1, len(text.rstrip()) - 1
    if text.startswith("[", start):
        last = Where(path, text.rstrip().count("\n") + 1)
        raise InputError('the JSON array does not end with "]". Check that the file is complete.', last)
    if suffix(path) == ".json":
        try:
            document = json.loads(text)
        except (ValueError, RecursionError):
            return start, len(text)
        for key in _WRAPPERS.intersection(document if isinstance(document, dict) else ()):
            for opening in re.finditer(rf'"{key}"\s*:\s*(?=\[)', text):
                rows, end = json.JSONDecoder().raw_decode(text, opening.end())
                if rows == document[key]:
                    return opening.end() + 1, end - 1
    return start, len(text)


def _skip(text: str, start: int) -> int:
    between = _BETWEEN.match(text, start)
    return between.end() if between else start


def _malformed(error: Exception, text: str, start: int) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return "this row is nested too deeply, or holds too long a number. Simplify or remove it."
    near = text[max(start, error.pos - 30) : error.pos + 30].strip().split("\n")[0]
    cause = error.msg.removesuffix(" at").removesuffix(" starting")
    return f"not valid JSON: {cause}, near: {near}\nMend or remove the row that starts on this line."
