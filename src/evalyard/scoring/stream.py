"""Scoring all of one target's outputs, from Parquet to Parquet, a batch at a time."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evalyard.control import Progress
from evalyard.database import Connection, as_written, identifier, literal, one_row
from evalyard.datasets.snapshot import Snapshot
from evalyard.errors import InputError, choices
from evalyard.formats.text import well_formed
from evalyard.formats.values import Column
from evalyard.records import TargetInfo
from evalyard.scoring.batch import Batch, Scores, Status, flag_of
from evalyard.scoring.scorer import Extracted, Scorer, extract_all
from evalyard.secrets.redactor import Redactor, mask_for
from evalyard.secrets.tables import restore_table
from evalyard.store.schema import SCORES
from evalyard.transport.calls import Calls

BATCH_ROWS = 50_000
BATCH_BYTES = 32 * 2**20

# What a metric can read of an output's record. These names win over a dataset's columns.
_OF_OUTPUT = (
    "finish_reason",
    "latency_ms",
    "ttft_ms",
    "input_tokens",
    "output_tokens",
    "cost_usd",
    "attempts",
    "error_kind",
)
_JSON_OF_OUTPUT = ("contexts", "tool_calls")
_STATUS_NAMES = [status.name for status in Status]


def check_columns(con: Connection, scorers: Sequence[Scorer], dataset: Snapshot) -> None:
    """Refuse a metric that needs a column which the dataset lacks, or has left empty."""
    file = Path(dataset.info.source).name
    for scorer in scorers:
        for name in scorer.metric.needs():
            column = _of_dataset(dataset, name)
            subject = f'metric "{scorer.name}" needs "{name}"'
            if column is None and name not in ("raw", *_OF_OUTPUT, *_JSON_OF_OUTPUT):
                rename = f"\nIf it has another name there, say so: dataset: {{path: ..., columns: {{{name}: NAME}}}}"
                raise InputError(
                    f"{subject}, which is not a column of {file}.\n{choices(name, 'Columns', dataset.info.columns)}"
                    + (rename if name in ("expected", "input", "context") else ""),
                    scorer.entry.at(),
                )
            filled = column and f"SELECT EXISTS (FROM {dataset.relation} c WHERE {column.text} IS NOT NULL)"
            if filled and not one_row(con, filled)[0]:
                raise InputError(f"{subject}, which is empty in every row of {file}. Fill it in.", scorer.entry.at())


def _of_dataset(dataset: Snapshot, name: str) -> Column | None:
    return None if name in ("raw", *_OF_OUTPUT, *_JSON_OF_OUTPUT) else dataset.column(name, "c")


def dataset_columns(scorer: Scorer, dataset: Snapshot) -> list[str]:
    return [name for name in (*scorer.metric.needs(), *scorer.metric.wants()) if _of_dataset(dataset, name)]


def score_target(
    con: Connection,
    scorers: Sequence[Scorer],
    dataset: Snapshot,
    target: TargetInfo,
    calls: Calls,
    progress: Progress,
) -> None:
    outputs = dataset.folder.outputs(target)
    rows, size = one_row(con, f"SELECT count(*), sum(strlen(output)) FROM {outputs}")
    progress.begin("scoring", rows)
    path = dataset.folder.path / "scores" / target.file
    repeated = ["run_id", "target_id", "repeat", "metric", "status", "value", "reason"]
    with pq.ParquetWriter(path, SCORES, use_dictionary=repeated) as writer, con.cursor() as metric_con, as_written(con):
        if not scorers:
            return
        # At least twenty batches, where there are rows enough, keep the progress bar moving.
        batch_rows = max(1, min(BATCH_ROWS, max(rows // 20, 2048), BATCH_BYTES * rows // ((size or 0) + 1)))
        for part in con.sql(_rows_query(scorers, dataset, target)).to_arrow_reader(batch_rows):
            calls.control.check()
            stored, redactor = pa.Table.from_batches([part]), calls.vault.redactor
            # Metrics see the text as it came, so that masking a secret changes no score.
            batch = Batch(restore_table(stored, redactor), metric_con, calls.control)
            extractions: dict[str, Extracted] = {}
            tables = []
            for scorer in scorers:
                extracted = None
                if scorer.extract:
                    key = scorer.extract.model_dump_json()
                    extracted = extractions[key] = extractions.get(key) or extract_all(scorer.extract, batch)
                tables.append(_score_table(batch, scorer, scorer.score(batch, extracted), extracted))
            if redactor:
                tables = [_masked(table, stored["output"], batch.table["output"], redactor) for table in tables]
            writer.write_table(pa.concat_tables(tables))
            progress.done += len(batch)


def _rows_query(scorers: Sequence[Scorer], dataset: Snapshot, target: TargetInfo) -> str:
    selected = {name: f"o.{name}" for name in ("status", "output", "error")}
    selected |= {f"key {name}": f"o.{name}" for name in ("run_id", "target_id", "row_id", "repeat", "position")}
    for name in dict.fromkeys(name for scorer in scorers for name in (*scorer.metric.needs(), *scorer.metric.wants())):
        column = whole_raw(target) if name == "raw" else _of_dataset(dataset, name)
        if column:
            selected |= {name: column.text, flag_of(name): column.is_json}
            if name == "expected":
                selected["answers"] = _answers(column)
        elif name in _JSON_OF_OUTPUT:
            selected |= {name: f"o.{name}", flag_of(name): "true"}
        elif name in _OF_OUTPUT:
            selected[name] = f"o.{name}"
    columns = ", ".join(f"{sql} AS {identifier(name)}" for name, sql in selected.items())
    return f"SELECT {columns} FROM {dataset.folder.outputs(target)} o JOIN {dataset.relation} c USING (position)"


def whole_raw(target: TargetInfo) -> Column:
    """The whole line or reply of the outputs that are called `o`."""
    if target.output_field is None:
        return Column.of_flagged("o.raw", "true")
    key = literal(target.output_field)
    cut = f"o.output IS NOT NULL AND NOT list_contains(json_keys(o.raw), {key})"
    whole = f"CASE WHEN {cut} THEN json_merge_patch(o.raw, json_object({key}, o.output))::VARCHAR ELSE o.raw END"
    return Column.of_flagged(whole, "true")


def _answers(expected: Column) -> str:
    """The texts that count as right: a list's items, an object's `text`, or the value itself."""
    inner = f"coalesce(json_extract({expected.text}, '$.text'), {expected.text}::JSON)"
    items = f"list_filter(json_extract_string({inner}, '$[*]'), lambda item: item IS NOT NULL)"
    return f"""CASE WHEN {expected.text} IS NULL THEN NULL
        WHEN NOT {expected.is_json} THEN [{expected.text}]
        WHEN json_type({inner}) != 'ARRAY' THEN [coalesce(json_extract_string({inner}, '$'), {expected.text})]
        ELSE nullif({items}, []) END"""


def _score_table(batch: Batch, scorer: Scorer, scores: Scores, extracted: Extracted | None) -> pa.Table:
    rows = len(batch)
    reasons = pa.nulls(rows, pa.string())
    if scores.reasons:
        texts = (scores.reasons.get(row) for row in range(rows))
        reasons = pa.array([text and well_formed(text) for text in texts], pa.string())
    statistics = pa.nulls(rows, SCORES.field("statistics").type)
    if scores.statistics is not None:
        counts = scores.statuses == Status.scored
        if extracted:
            counts &= np.array(pc.is_valid(extracted.answers))
        statistics = pa.array(list(scores.statistics), statistics.type, mask=~counts)
    columns = {name: batch.table[f"key {name}"] for name in ("run_id", "target_id", "row_id", "repeat", "position")}
    columns |= {
        "metric": pa.repeat(scorer.name, rows),
        "status": pa.array(_STATUS_NAMES).take(scores.statuses),
        "value": pa.array(scores.values, mask=~np.isfinite(scores.values)),
        "reason": reasons,
        "extracted": extracted.answers if extracted else pa.nulls(rows, pa.string()),
        "statistics": statistics,
    }
    return pa.table(columns, schema=SCORES)


def _masked(scores: pa.Table, stored: pa.ChunkedArray, restored: pa.ChunkedArray, redactor: Redactor) -> pa.Table:
    def extracted(answer: str | None, masked: str, whole: str) -> str | None:
        answer = answer and redactor.redact(answer)
        # A pattern can take part of a secret, which no mask would match.
        return answer if not answer or masked == whole or answer in masked else mask_for("part")

    answers = map(extracted, scores["extracted"].to_pylist(), stored.to_pylist(), restored.to_pylist())
    reasons = (reason and redactor.hide(reason) for reason in scores["reason"].to_pylist())
    for name, values in (("extracted", answers), ("reason", reasons)):
        scores = scores.set_column(SCORES.names.index(name), name, pa.array(values, pa.string()))
    return scores
