"""Scoring all of one target's outputs, from Parquet to Parquet, a batch at a time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evalyard.control import Progress
from evalyard.database import Connection, as_written, one_row
from evalyard.datasets.snapshot import Snapshot
from evalyard.errors import clipped
from evalyard.formats.text import well_formed
from evalyard.records import TargetInfo
from evalyard.scoring.batch import Batch, Scores, Status
from evalyard.scoring.columns import KEYS, rows_query
from evalyard.scoring.scorer import Extracted, Scorer, extract_all
from evalyard.secrets.redactor import Redactor, mask_for
from evalyard.secrets.tables import restore_table
from evalyard.store.schema import SCORES
from evalyard.transport.calls import Calls

BATCH_ROWS = 50_000
BATCH_BYTES = 32 * 2**20
MAX_REASON_CHARS = 4000

_STATUS_NAMES = [status.name for status in Status]


def score_target(
    con: Connection,
    scorers: Sequence[Scorer],
    dataset: Snapshot,
    target: TargetInfo,
    others: dict[str, TargetInfo],
    calls: Calls,
    progress: Progress,
) -> None:
    rows, size = one_row(con, f"SELECT count(*), sum(strlen(output)) FROM {dataset.folder.outputs(target)}")
    progress.begin("scoring", rows)
    path, redactor = dataset.folder.path / "scores" / target.file, calls.vault.redactor
    repeated = ["run_id", "target_id", "repeat", "metric", "status", "value", "reason"]
    with pq.ParquetWriter(path, SCORES, use_dictionary=repeated) as writer, con.cursor() as metric_con, as_written(con):
        if not scorers:
            return
        # At least twenty batches, where there are rows enough, keep the progress bar moving.
        batch_rows = max(1, min(BATCH_ROWS, max(rows // 20, 2048), BATCH_BYTES * rows // ((size or 0) + 1)))
        judges, judged = sum(bool(scorer.metric.askers()) for scorer in scorers), 0

        def on_row() -> None:
            nonlocal judged
            judged += 1
            progress.done = max(progress.done, min(rows, judged // judges))

        done = 0
        for part in con.sql(rows_query(scorers, dataset, target, others)).to_arrow_reader(batch_rows):
            calls.control.check()
            stored = pa.Table.from_batches([part])
            # Metrics see the text as it came, so that masking a secret changes no score.
            batch = Batch(restore_table(stored, redactor), metric_con, calls.control, on_row=on_row)
            tables = _score_batch(batch, scorers, redactor)
            if redactor:
                tables = [
                    _without_parts_of_secrets(table, stored["output"], batch.table["output"], redactor)
                    for table in tables
                ]
            writer.write_table(pa.concat_tables(tables))
            progress.done = done = done + len(batch)


def _score_batch(batch: Batch, scorers: Sequence[Scorer], redactor: Redactor) -> list[pa.Table]:
    extractions: dict[str, Extracted] = {}
    tables = []
    for scorer in scorers:
        extracted = None
        if scorer.extract:
            key = scorer.extract.model_dump_json()
            extracted = extractions[key] = extractions.get(key) or extract_all(scorer.extract, batch)
        scores = scorer.score(batch, extracted)
        tables.append(_score_table(batch, scorer, scores, extracted, redactor))
        # A composite reads the scores of the metrics above it.
        table = batch.table.append_column(f"value of {scorer.name}", pa.array(scores.values))
        batch = replace(batch, table=table.append_column(f"status of {scorer.name}", pa.array(scores.statuses)))
    return tables


def _score_table(
    batch: Batch, scorer: Scorer, scores: Scores, extracted: Extracted | None, redactor: Redactor
) -> pa.Table:
    rows = len(batch)
    columns = {field.name: pa.nulls(rows, field.type) for field in SCORES} | {
        name: batch.table[f"key {name}"] for name in KEYS
    }
    columns |= {
        "metric": pa.repeat(scorer.name, rows),
        "status": pa.array(_STATUS_NAMES).take(scores.statuses),
        "value": pa.array(scores.values, mask=~np.isfinite(scores.values)),
    }
    if scores.reasons:
        texts = map(scores.reasons.get, range(rows))
        columns["reason"] = pa.array(
            [text and clipped(redactor.hide(well_formed(text)), MAX_REASON_CHARS) for text in texts], pa.string()
        )
    if scores.costs:
        columns["cost_usd"] = pa.array(map(scores.costs.get, range(rows)), pa.float64())
    if extracted:
        columns["extracted"] = extracted.answers
    if scores.statistics is not None:
        counts = scores.statuses == Status.scored
        if extracted:
            counts &= np.array(pc.is_valid(extracted.answers))
        columns["statistics"] = pa.array(list(scores.statistics), SCORES.field("statistics").type, mask=~counts)
    return pa.table(columns, schema=SCORES)


def _without_parts_of_secrets(
    scores: pa.Table, stored: pa.ChunkedArray, restored: pa.ChunkedArray, redactor: Redactor
) -> pa.Table:
    def extracted(answer: str | None, masked: str, whole: str) -> str | None:
        answer = answer and redactor.redact(answer)
        # A pattern can take part of a secret, which no mask would match.
        return answer if not answer or masked == whole or answer in masked else mask_for("part")

    if scores["extracted"].null_count == len(scores):
        return scores
    answers = map(extracted, scores["extracted"].to_pylist(), stored.to_pylist(), restored.to_pylist())
    return scores.set_column(SCORES.names.index("extracted"), "extracted", pa.array(answers, pa.string()))
