"""What every kind of target does."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from evalyard.control import Control, Progress
from evalyard.database import Connection, literal, write_parquet
from evalyard.datasets.snapshot import Snapshot
from evalyard.records import TargetInfo
from evalyard.store.schema import OUTPUTS, select_list
from evalyard.store.store import Draft

# Sorting holds every output in memory, so larger targets are stored in the order in which they were read.
SORTED_UP_TO = 100_000


@dataclass(frozen=True)
class Job:
    """One target's share of a run."""

    con: Connection
    draft: Draft
    dataset: Snapshot
    target: TargetInfo
    control: Control
    progress: Progress

    @property
    def outputs_file(self) -> Path:
        return self.draft.folder.path / "outputs" / self.target.file

    @property
    def rows(self) -> str:
        """The dataset rows that this run covers."""
        return f"(SELECT * FROM {self.dataset.relation} WHERE position <= {self.target.n_rows})"

    def write_outputs(self, found: str, on: str, repeats: str = "[0]", missing: str = "no output for this row") -> None:
        """Store an output for every row and repeat `w`: the one in relation `f` that matches it, else `missing`.

        `found` has the columns of the outputs table from `status` on.
        """
        names = OUTPUTS.names[OUTPUTS.names.index("status") :]
        columns = {name: f"f.{name}" for name in names} | {
            "run_id": literal(self.draft.run_id),
            "target_id": literal(self.target.target_id),
            "row_id": "w.row_id",
            "repeat": "w.repeat",
            "position": "w.position",
            "status": "coalesce(f.status, 'missing')",
            "error": f"CASE WHEN f.status IS NULL THEN {literal(missing)} ELSE f.error END",
        }
        wanted = f"(SELECT row_id, position, unnest({repeats}) AS repeat FROM {self.rows})"
        order = "ORDER BY w.position, w.repeat" if self.target.n_rows <= SORTED_UP_TO else ""
        write_parquet(
            self.con,
            f"SELECT {select_list(OUTPUTS, **columns)} FROM {found} f RIGHT JOIN {wanted} w ON {on} {order}",
            self.outputs_file,
        )


class Target(ABC):
    @abstractmethod
    def check(self, job: Job) -> None:
        """Raise for all that can be known to be wrong without a call."""

    @abstractmethod
    def produce(self, job: Job) -> TargetInfo:
        """Write the outputs, and return `job.target` with what only this kind of target knows."""
