"""One target's run: outputs, scores, figures."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from evalyard.analysis.repeats import pass_k
from evalyard.analysis.summaries import count_outputs, summarise
from evalyard.control import Control, Progress
from evalyard.database import Connection, connect, cursor
from evalyard.datasets.shards import WHOLE
from evalyard.datasets.slices import Slice
from evalyard.datasets.snapshot import Snapshot
from evalyard.engine.plan import Plan, PlannedTarget
from evalyard.errors import Interrupted
from evalyard.records import Expectation, PassK, Summary, TargetInfo
from evalyard.scoring.cores import Cores
from evalyard.scoring.stream import score_target
from evalyard.store.cache import ReplyCache
from evalyard.store.draft import Draft
from evalyard.store.folder import part_name
from evalyard.targets.base import Job
from evalyard.transport.calls import Calls


@dataclass(frozen=True)
class TargetOutcome:
    info: TargetInfo
    summaries: list[Summary]
    slices: list[Summary]
    pass_k: list[PassK]


@dataclass(frozen=True)
class Work:
    """A plan under way: what its tasks share."""

    plan: Plan
    draft: Draft
    datasets: dict[str, Snapshot]
    control: Control
    calls: Calls
    cache: ReplyCache
    target_hashes: dict[str, str | None] = field(default_factory=dict)
    # Each target's slices, by column.
    slices: dict[str, dict[str, list[Slice]]] = field(default_factory=dict)
    expectations: list[Expectation] = field(default_factory=list)
    outcomes: dict[str, TargetOutcome] = field(default_factory=dict)
    cores: Cores = field(default_factory=Cores)
    idle: list[Connection] = field(default_factory=list)

    @property
    def unmet(self) -> list[Expectation]:
        """The expectations that stop this run."""
        return [each for each in self.expectations if each.blocking and not each.success]

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """Some settings hold for a whole database, so each is used by one job at a time."""
        try:
            database = self.idle.pop()
        except IndexError:
            database = connect(self.draft.scratch)
        try:
            with cursor(database) as con, self.control.on_stop(con.interrupt):
                yield con
        finally:
            self.idle.append(database)

    def close(self) -> None:
        self.cores.close()
        while self.idle:
            self.idle.pop().close()

    @contextmanager
    def job(self, planned: PlannedTarget) -> Iterator[Job]:
        plan, dataset = self.plan, self.datasets[planned.dataset_id]
        info = TargetInfo(
            target_id=planned.id,
            type=planned.type,
            name=planned.name,
            dataset_id=planned.dataset_id,
            n_rows=min(dataset.info.n_rows, plan.limit or dataset.info.n_rows),
            target_hash=self.target_hashes.get(planned.id),
            file=part_name([each.id for each in plan.targets].index(planned.id), planned.id),
        )
        with self.connection() as con:
            yield Job(
                con=con,
                draft=self.draft,
                dataset=dataset,
                target=info,
                control=self.control,
                progress=self.control.progress.setdefault(planned.id, Progress()),
                calls=self.calls,
                upstreams={each: self.outcomes[each].info for each in planned.upstreams if each in self.outcomes},
                redo_errors=bool(plan.resuming and plan.resuming.errors),
                probe=plan.probe,
            )

    def run_target(self, planned: PlannedTarget) -> TargetInfo:
        if not self.outcomes.keys() >= set(planned.upstreams):
            raise Interrupted(f'An upstream of "{planned.id}" did not finish.')
        with self.job(planned) as job:
            info = count_outputs(job.con, job.dataset, planned.target.produce(job))
            score_target(
                job.con,
                planned.scorers,
                job.dataset,
                info,
                job.upstreams,
                self.calls,
                job.progress,
                self.draft.folder.path / "scores" / info.file,
                WHOLE,
                self.cores,
            )
            if stopped := next(
                (asker.stopped for scorer in planned.scorers for asker in scorer.metric.askers() if asker.stopped), None
            ):
                info = replace(info, stopped=info.stopped or f"its judge: {stopped}")
            hide = self.calls.vault.redactor.hide
            parts = [None, *(part for parts in self.slices[planned.id].values() for part in parts)]
            figures = [
                summarise(job.con, job.dataset, info, scorer, part) for part in parts for scorer in planned.scorers
            ]
            figures = [replace(each, definition=hide(each.definition)) for each in figures]
            summaries, slices = figures[: len(planned.scorers)], figures[len(planned.scorers) :]
            repeated = [each.metric for each in summaries if each.pass_fail and info.repeats > 1]
            chances = [each for metric in repeated for each in pass_k(job.con, job.dataset, info, metric)]
            job.progress.step = "stopped" if info.stopped else "done"
        self.outcomes[planned.id] = TargetOutcome(info, summaries, slices, chances)
        return info
