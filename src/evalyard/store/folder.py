"""One run's folder."""

from dataclasses import asdict, dataclass, fields
from datetime import UTC
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from slugify import slugify

from evalyard.database import parquet
from evalyard.errors import InputError, StoreError, choices, shown
from evalyard.records import DatasetInfo, Run, RunResult, TargetInfo
from evalyard.store.schema import RECORD_TABLES, ROW_TABLES, schema_of


def part_name(index: int, name: str) -> str:
    """The file of one dataset or target. The number keeps apart names that a file system would not."""
    return f"{index}-{slugify(name, max_length=40)}.parquet"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def run_id(self) -> str:
        return self.path.name.partition("-")[2]

    @property
    def version(self) -> int:
        return int(self.path.name.partition("-")[0])

    def cases(self, dataset: DatasetInfo) -> str:
        return parquet(self.path / "cases" / dataset.file)

    def outputs(self, target: TargetInfo) -> str:
        return parquet(self.path / "outputs" / target.file)

    def scores(self, target: TargetInfo) -> str:
        return parquet(self.path / "scores" / target.file)

    def write(self, result: RunResult) -> None:
        for table, schema in ROW_TABLES.items():
            # A glob that matches no file is an error in DuckDB.
            if not any((self.path / table).iterdir()):
                pq.write_table(schema.empty_table(), self.path / table / "none.parquet")
        for table in RECORD_TABLES:
            records = [result.run] if table == "runs" else getattr(result, table)
            rows = [{"run_id": result.run.run_id, **asdict(record)} for record in records]
            pq.write_table(pa.Table.from_pylist(rows, schema_of(table)), self.path / f"{table}.parquet")

    @cached_property
    def run(self) -> Run:
        run: Run = self._read("runs")[0]
        return run

    @cached_property
    def result(self) -> RunResult:
        return RunResult(run=self.run, **{table: self._read(table) for table in RECORD_TABLES if table != "runs"})

    def target(self, target_id: str) -> TargetInfo:
        targets = {target.target_id: target for target in self.result.targets}
        if target_id not in targets:
            raise InputError(
                f'run {self.run.run_id} has no target "{target_id}".\n{choices(target_id, "Targets", targets)}'
            )
        return targets[target_id]

    def dataset(self, target: TargetInfo) -> DatasetInfo:
        return next(dataset for dataset in self.result.datasets if dataset.dataset_id == target.dataset_id)

    def _read(self, table: str) -> list[Any]:
        kind, file = RECORD_TABLES[table], self.path / f"{table}.parquet"
        try:
            with pq.ParquetFile(file) as opened:
                rows = opened.read([field.name for field in fields(kind)]).to_pylist()
        except (OSError, pa.ArrowException) as error:
            raise StoreError(f"{shown(file)} is damaged: {error}\nRestore it, or move its run's folder away.") from None
        if table == "runs":
            rows = [row | {key: row[key].astimezone(UTC) for key in ("started_at", "finished_at")} for row in rows]
        return [kind(**row) for row in rows]
