"""The SQL views over all published runs."""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa

from evalyard.database import Connection, connect, literal
from evalyard.errors import InputError, listing
from evalyard.store.folder import RunFolder
from evalyard.store.schema import RECORD_TABLES, ROW_TABLES, schema_of, select_list
from evalyard.store.store import Store

VIEWS = [*RECORD_TABLES, *ROW_TABLES]


def view_query(view: str, runs: list[RunFolder]) -> str:
    if view != "cases":
        return f"SELECT * FROM {_table(view, runs)}"
    # A dataset is stored once per run, however many targets share it.
    return f"""
        SELECT c.run_id, t.target_id, c.row_id, c.position, c.input, c.expected, c.context,
               c.fields::JSON AS fields, c.cluster, c.dataset_id
        FROM {_table("cases", runs)} c JOIN {_table("targets", runs)} t USING (run_id, dataset_id)
        WHERE c.position <= t.n_rows"""


def _table(table: str, runs: list[RunFolder]) -> str:
    if not runs:
        return f"(SELECT {select_list(schema_of(table))} LIMIT 0)"
    tail = f"{table}/*.parquet" if table in ROW_TABLES else f"{table}.parquet"
    files = ", ".join(literal(f"{glob.escape(str(run.path))}/{tail}") for run in runs)
    return f"read_parquet([{files}], hive_partitioning = false)"


@contextmanager
def history(store: Store, sql: str) -> Iterator[Connection]:
    """A connection with the views that `sql` mentions, all over the same runs however long it is held."""
    runs = store.runs()
    wanted = re.findall(r"\w+", sql.lower())
    catalogue = re.search(r"show|describe|information_schema|duckdb_|pragma|query", sql.lower())
    with TemporaryDirectory(prefix="evalyard-") as scratch, connect(Path(scratch)) as con:
        for view in VIEWS:
            if catalogue or view in wanted:
                con.execute(f"CREATE VIEW {view} AS {view_query(view, runs)}")
        yield con


@contextmanager
def query(store: Store, sql: str) -> Iterator[pa.RecordBatchReader | None]:
    """Stream a user's query. Statements with no result, such as COPY, give None."""
    try:
        with history(store, sql) as con:
            relation = con.sql(sql)
            yield None if relation is None else relation.to_arrow_reader(10_000)
    except duckdb.CatalogException as error:
        raise InputError(f"{str(error).splitlines()[0]}\nViews: {listing(VIEWS)}.") from None
    except (duckdb.Error, pa.ArrowException) as error:
        raise InputError(str(error)) from None
