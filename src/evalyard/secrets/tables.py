"""Masking and unmasking whole columns."""

from collections.abc import Callable, Collection
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evalyard.database import Connection, identifier, literal, one_row, parquet
from evalyard.secrets.redactor import MARK, Redactor


def redact_file(
    con: Connection, path: Path, texts: Collection[str], documents: Collection[str], redactor: Redactor
) -> None:
    """Mask secrets in the text and JSON columns of a Parquet file that is not yet published."""
    if not redactor:
        return
    pattern = " || '|' || ".join(f"regexp_escape({literal(form)})" for form in (*redactor.forms, MARK))
    holds = " OR ".join(f"regexp_matches({identifier(name)}, {pattern})" for name in (*texts, *documents))
    if not one_row(con, f"SELECT EXISTS (FROM {parquet(path)} WHERE {holds})")[0]:
        return
    masked = path.with_suffix(".masked")
    with pq.ParquetFile(path) as source, pq.ParquetWriter(masked, source.schema_arrow) as writer:
        for batch in source.iter_batches(2048):
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            columns |= {name: _mapped(columns[name], redactor.redact) for name in texts}
            columns |= {name: _mapped(columns[name], redactor.redact_json) for name in documents}
            writer.write_table(pa.table(columns, schema=source.schema_arrow))
    masked.replace(path)


def restore_table(table: pa.Table, redactor: Redactor) -> pa.Table:
    """The same table if it holds no mask."""
    for at, column in enumerate(table.columns if redactor else ()):
        texts = pc.list_flatten(column) if pa.types.is_list(column.type) else column
        if pa.types.is_string(texts.type) and pc.any(pc.match_substring(texts, MARK)).as_py():
            table = table.set_column(at, table.field(at), _mapped(column, redactor.restore))
    return table


def _mapped(column: pa.Array, change: Callable[[str], str]) -> pa.Array:
    values = (
        list(map(change, each)) if isinstance(each, list) else each and change(each) for each in column.to_pylist()
    )
    return pa.array(values, column.type)
