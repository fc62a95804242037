"""One target's run: outputs, scores, figures."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from evalyard.analysis.summaries import count_outputs, summarise
from evalyard.control import Control, Progress
from evalyard.database import Connection, connect
from evalyard.datasets.snapshot import Snapshot
from evalyard.engine.plan import Plan, PlannedTarget
from evalyard.records import Summary, TargetInfo
from evalyard.scoring.stream import score_target
from evalyard.store.folder import part_name
from evalyard.store.store import Draft
from evalyard.targets.base import Job


@dataclass(frozen=True)
class TargetOutcome:
    info: TargetInfo
    summaries: list[Summary]


@dataclass(frozen=True)
class Work:
    """A plan under way: what its tasks share."""

    plan: Plan
    draft: Draft
    datasets: dict[str, Snapshot]
    control: Control

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        with connect(self.draft.scratch) as con, self.control.on_stop(con.interrupt):
            yield con

    @contextmanager
    def job(self, planned: PlannedTarget) -> Iterator[Job]:
        dataset = self.datasets[planned.dataset_id]
        info = TargetInfo(
            target_id=planned.id,
            type=planned.type,
            name=planned.name,
            dataset_id=planned.dataset_id,
            n_rows=min(dataset.info.n_rows, self.plan.limit or dataset.info.n_rows),
            file=part_name([each.id for each in self.plan.targets].index(planned.id), planned.id),
        )
        with self.connection() as con:
            progress = self.control.progress.setdefault(planned.id, Progress())
            yield Job(con, self.draft, dataset, info, self.control, progress)

    def run_target(self, planned: PlannedTarget) -> TargetOutcome:
        with self.job(planned) as job:
            info = count_outputs(job.con, job.dataset, planned.target.produce(job))
            score_target(job.con, planned.scorers, job.dataset, info, self.control, job.progress)
            summaries = [summarise(job.con, job.dataset, info, scorer) for scorer in planned.scorers]
            job.progress.step = "done"
        return TargetOutcome(info, summaries)
