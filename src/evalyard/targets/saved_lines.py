"""One file of saved outputs as a relation with the columns of the outputs table."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from types import ModuleType
from typing import Any
from uuid import uuid4

from evalyard.database import Connection, json_path, literal, one_row
from evalyard.errors import InputError, Where, choices, shown
from evalyard.formats.json_rows import JsonRows, open_json_rows
from evalyard.formats.paths import MISSING, JsonPath
from evalyard.formats.text import find_name, suffix
from evalyard.formats.values import Column, as_text, to_json
from evalyard.providers import anthropic, gemini, openai
from evalyard.providers.replies import FINISH_REASONS
from evalyard.records import Reply
from evalyard.store.schema import OUTPUTS, select_list
from evalyard.suite.targets import StaticSpec

BATCH_FORMATS = (openai, anthropic, gemini)

_OUTPUT_NAMES = (
    "output",
    "response",
    "completion",
    "prediction",
    "actual_output",
    "generation",
    "answer",
    "text",
)
_NUMBERS = {
    "input_tokens": "BIGINT",
    "output_tokens": "BIGINT",
    "latency_ms": "DOUBLE",
    "ttft_ms": "DOUBLE",
    "cost_usd": "DOUBLE",
}
_REPLY = {
    **dict.fromkeys(("output", "error", "finish_reason", "model", "tool_calls"), "VARCHAR"),
    **dict.fromkeys(("input_tokens", "output_tokens"), "BIGINT"),
}


@dataclass(frozen=True)
class SavedLines:
    rows: JsonRows
    # `ordinality`, `row_id`, and `trial` as typed.
    keys: str
    # `ordinality` and the columns of the outputs table.
    outputs: str
    output_field: str | None
    is_batch: bool
    made_by_us: bool = False


def open_lines(
    con: Connection, path: Path, scratch: Path, spec: StaticSpec, id_column: str | None
) -> SavedLines | None:
    """None for a file with no lines, as a batch's error file is when nothing failed."""
    if suffix(path) in (".csv", ".tsv", ".parquet", ".xlsx"):
        raise InputError(f"{shown(path)}: saved outputs must be JSONL, an object per line.", spec.at("output_file"))
    rows = open_json_rows(con, path, scratch)
    return _Reader(con, rows, spec).open(id_column) if rows.count else None


class _Reader:
    def __init__(self, con: Connection, rows: JsonRows, spec: StaticSpec) -> None:
        self.con, self.rows, self.spec = con, rows, spec
        self.first = json.loads(one_row(con, f"SELECT json(json) FROM {rows.relation} LIMIT 1")[0])

    def open(self, id_column: str | None) -> SavedLines:
        if {"custom_id", "key"} & set(self.rows.keys) and self._is_request():
            message = "this file holds a batch's requests. Name its results file instead."
            raise InputError(message, Where(self.rows.path))
        provider = next((each for each in BATCH_FORMATS if each.is_batch_line(self.first)), None)
        id_path = None if self.spec.join == "line" else self.spec.id_field or self._id_field(provider, id_column)
        row_id = self._required(id_path, "id_field").as_id if id_path else "NULL::VARCHAR"
        repeat_field = self.spec.repeat_field
        trial = self._required(repeat_field, "repeat_field").as_id if repeat_field else "'0'"

        output_field, source = None, self.rows.relation
        if provider:
            reply = self._function(_batch_reader(provider, self.spec.output_path), self.con.struct_type(_REPLY))
            source = f"(SELECT *, {reply} AS reply FROM {source})"
            columns = {name: f"reply.{name}" for name in _REPLY} | {"raw": "json"}
        else:
            path = self.spec.output_path or self._output_field({id_path, repeat_field})
            output_field = find_name(path, self.rows.keys)
            columns = self._plain(path, output_field)
        selected = select_list(OUTPUTS, row_id=row_id, repeat=trial, **columns)
        outputs = f"""(SELECT * REPLACE (CASE WHEN error IS NULL THEN 'ok' ELSE 'error' END AS status)
                       FROM (SELECT ordinality, {selected} FROM {source}))"""
        keys = f"(SELECT ordinality, {row_id} AS row_id, {trial} AS trial FROM {self.rows.relation})"
        return SavedLines(self.rows, keys, outputs, output_field, provider is not None)

    def _plain(self, path: str, field: str | None) -> dict[str, str]:
        output = self._column(path)
        error = "NULL::VARCHAR"
        if (name := find_name("error", self.rows.keys)) and name != field:
            reported = self._column(name)
            message = f"coalesce(json_extract_string({reported.json}, '$.message'), {reported.text})"
            says_something = f"json_type({reported.json}) IN ('VARCHAR', 'OBJECT') AND {message} NOT IN ('', '{{}}')"
            error = f"CASE WHEN {says_something} THEN {message} END"
        if not self._any(f"{output.json} IS NOT NULL") and self._any(f"({error}) IS NULL"):
            raise self._absent(path, "output_path")
        absent = literal(f'the line has no value at "{path}"')
        columns = {
            "output": output.text,
            "error": f"coalesce({error}, CASE WHEN ({output.text}) IS NULL THEN {absent} END)",
            "raw": "json",
        }
        if field:
            cut = f"json_merge_patch(json, {literal(to_json({field: None}))})"
            columns["raw"] = f"CASE WHEN json_type(json, {json_path([field])}) = 'VARCHAR' THEN {cut} ELSE json END"
        for column, kind in _NUMBERS.items():
            if name := find_name(column, self.rows.keys):
                number = f"TRY_CAST({self._column(name).text} AS {kind})"
                columns[column] = f"CASE WHEN isfinite({number}) THEN {number} END"
        for column, key in (("contexts", "contexts_path"), ("tool_calls", "tool_calls_path")):
            named = getattr(self.spec, key)
            if name := named or find_name(column, self.rows.keys) or find_name(f"retrieved_{column}", self.rows.keys):
                value = (self._required(named, key) if named else self._column(name)).json
                columns[column] = (
                    f"CASE json_type({value}) WHEN 'ARRAY' THEN {value} WHEN 'NULL' THEN '[]' ELSE '[' || {value} || ']' END"
                )
        if name := find_name("model", self.rows.keys):
            columns["model"] = self._column(name).text
        if name := find_name("finish_reason", self.rows.keys):
            words = " ".join(f"WHEN '{word}' THEN '{ours}'" for word, ours in FINISH_REASONS.items())
            columns["finish_reason"] = f"CASE lower({self._column(name).text}) {words} END"
        return columns

    def _is_request(self) -> bool:
        keys = set(self.rows.keys)
        return keys in ({"custom_id", "method", "url", "body"}, {"custom_id", "params"}, {"key", "request"})

    def _id_field(self, provider: ModuleType | None, id_column: str | None) -> str:
        # In an OpenAI batch, `id` is the provider's own and matches nothing.
        names = [provider.BATCH_ID if provider else id_column, "id", "custom_id"]
        for name in names:
            if name and (found := find_name(name, self.rows.keys)):
                return found
        raise InputError(
            f'the lines of {shown(self.rows.path)} have no "id". Name the field that holds it with "id_field", '
            f'or set "join: line" if they follow the dataset\'s order.\n{choices("id", "Fields", self.rows.keys)}',
            self.spec.at("output_file"),
        )

    def _output_field(self, taken: set[str | None]) -> str:
        known = {
            find_name(name, self.rows.keys)
            for name in ("error", "model", "finish_reason", "contexts", "tool_calls", *_NUMBERS)
        }
        others = [key for key in self.rows.keys if key not in taken | known]
        named = [found for name in _OUTPUT_NAMES if (found := find_name(name, others))]
        candidates = named or others or ["output"]
        if len(candidates) > 1:
            raise InputError(
                f'cannot tell which field of {shown(self.rows.path)} is the output. Name it with "output_path".\n'
                f"Fields: {', '.join(others)}.",
                self.spec.at("output_file"),
            )
        return candidates[0]

    def _column(self, text: str) -> Column:
        path = JsonPath(text)
        if name := find_name(text, self.rows.keys):
            return Column.at("json", json_path([name]))
        # Only Python can tell whether the 0 of `items.0` is a key or an index.
        if path.steps is not None and not any(
            isinstance(step, str) and step.lstrip("-").isdigit() for step in path.steps
        ):
            return Column.at("json", json_path(path.steps))

        def find(line: Any) -> str | None:
            value = path.find(line)
            return None if value is MISSING else to_json(value)

        return Column.of_json(f"{self._function(find, 'VARCHAR')}::JSON")

    def _required(self, path: str, key: str) -> Column:
        column = self._column(path)
        if not self._any(f"{column.json} IS NOT NULL"):
            raise self._absent(path, key)
        return column

    def _absent(self, path: str, key: str) -> InputError:
        return InputError(
            f"{key} in {shown(self.rows.path)}: {JsonPath(path).not_found(self.first)}", self.spec.at(key)
        )

    def _any(self, condition: str) -> bool:
        return bool(self.con.sql(f"SELECT 1 FROM {self.rows.relation} WHERE {condition} LIMIT 1").fetchall())

    def _function(self, read: Callable[[Any], Any], returns: Any) -> str:
        """SQL that calls a Python function on each parsed line."""
        name = f"read_{uuid4().hex}"
        self.con.create_function(
            name, lambda line: read(json.loads(line)), ["VARCHAR"], returns, null_handling="special"
        )  # type: ignore[call-overload]
        return f"{name}(json(json)::VARCHAR)"


def _batch_reader(provider: ModuleType, output_path: str | None) -> Callable[[Any], dict[str, Any]]:
    # `response` is the usual field of a plain file; in a batch line it is only the envelope.
    path = JsonPath(output_path) if output_path not in (None, "response", "result") else None

    def read(line: Any) -> dict[str, Any]:
        reply: Reply = provider.read_batch_line(line)
        fields = {name: value for name, value in asdict(reply).items() if name in _REPLY}
        fields["tool_calls"] = None if reply.tool_calls is None else to_json(reply.tool_calls)
        if path and reply.error is None:
            value = path.find(line)
            absent = value is MISSING or value is None
            fields |= {"output": None, "error": path.not_found(line)} if absent else {"output": as_text(value)}
        return fields

    return read
