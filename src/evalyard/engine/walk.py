"""The one walk through a plan: snapshot and check, run the targets, judge, publish."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from evalyard.analysis.comparisons import compare_all
from evalyard.analysis.gates import threshold_gate, verdict
from evalyard.analysis.pairing import Side
from evalyard.control import Control
from evalyard.datasets.snapshot import Snapshot
from evalyard.datasets.take import read_source, take_snapshot
from evalyard.engine.plan import Plan, PlannedTarget
from evalyard.engine.target_run import TargetOutcome, Work
from evalyard.errors import EvalyardError, Interrupted, StoreError, shown
from evalyard.formats.values import fingerprint, to_json
from evalyard.records import DatasetInfo, Run, RunResult
from evalyard.scoring.stream import check_columns
from evalyard.store.schema import FORMAT_VERSION
from evalyard.store.store import Store

# Runs a function once per target, as threads or as Prefect tasks, and returns when all have ended.
Scheduler = Callable[[Sequence[PlannedTarget], Callable[[PlannedTarget], None]], None]

MAX_PARALLEL_TARGETS = 32


def in_threads(targets: Sequence[PlannedTarget], run: Callable[[PlannedTarget], None]) -> None:
    with ThreadPoolExecutor(MAX_PARALLEL_TARGETS) as pool:
        for planned in targets:
            pool.submit(run, planned)


def run_plan(
    plan: Plan, control: Control, schedule: Scheduler = in_threads, flow_run_id: str | None = None
) -> RunResult:
    with _begin(plan, control) as work:
        outcomes: dict[str, TargetOutcome] = {}
        errors: list[Exception] = []

        def run_target(planned: PlannedTarget) -> None:
            try:
                outcomes[planned.id] = work.run_target(planned)
            except Exception as error:
                errors.append(error)
                raise

        schedule(plan.targets, run_target)
        control.check()
        if errors:
            raise errors[0]
        if len(outcomes) < len(plan.targets):
            raise Interrupted("A target's task ended before its work did. Nothing was stored; run again.")
        result = _conclude(work, [outcomes[planned.id] for planned in plan.targets], flow_run_id)
        control.check()
        return plan.store.publish(work.draft, result).result


def check_plan(plan: Plan, control: Control) -> list[DatasetInfo]:
    """Do all the checks of a run, with no call made and nothing stored."""
    with (
        TemporaryDirectory(prefix="evalyard-") as folder,
        _begin(replace(plan, store=Store(Path(folder))), control) as work,
    ):
        for planned in plan.targets:
            with work.job(planned) as job:
                planned.target.check(job)
        return [dataset.info for dataset in work.datasets.values()]


@contextmanager
def _begin(plan: Plan, control: Control) -> Iterator[Work]:
    with _store_faults(plan.store), plan.store.draft() as draft:
        work = Work(plan, draft, {}, control)
        for index, (dataset_id, dataset) in enumerate(plan.datasets.items()):
            with work.connection() as con:
                if plan.parent and dataset.stored and not dataset.file:
                    source = Snapshot(plan.parent, dataset.stored).as_source()
                else:
                    source = read_source(con, dataset.spec, draft.scratch, dataset.file)
                snapshot = work.datasets[dataset_id] = take_snapshot(
                    con, source, dataset.spec, draft, dataset_id, index
                )
                for planned in plan.targets:
                    if planned.dataset_id == dataset_id:
                        check_columns(con, planned.scorers, snapshot)
        yield work


@contextmanager
def _store_faults(store: Store) -> Iterator[None]:
    try:
        yield
    except (OSError, duckdb.IOException) as error:
        raise StoreError(
            f"Cannot write the run to {shown(store.path)}: {error}\nEarlier runs are unharmed. "
            "Check the disk's space and the folder's permissions, or set EVALYARD_STORE to another folder."
        ) from None
    except duckdb.OutOfMemoryException as error:
        raise EvalyardError(f"Out of memory: {str(error).splitlines()[0]}\nRun fewer targets with --target.") from None


def _conclude(work: Work, outcomes: list[TargetOutcome], flow_run_id: str | None) -> RunResult:
    plan, draft = work.plan, work.draft
    targets = [outcome.info for outcome in outcomes]
    summaries = [summary for outcome in outcomes for summary in outcome.summaries]
    scorers = [scorer for planned in plan.targets for scorer in planned.scorers]
    any_output = any(target.n_ok for target in targets)
    gates = [
        threshold_gate(summary, scorer.entry, any_output)
        for summary, scorer in zip(summaries, scorers, strict=True)
        if scorer.entry.threshold is not None
    ]
    sides = [
        Side(
            draft.run_id,
            work.datasets[each.info.dataset_id],
            each.info,
            {one.metric: one for one in each.summaries},
        )
        for each in outcomes
    ]
    aggregates = {scorer.hash: combine for scorer in scorers if (combine := type(scorer.metric).aggregate)}
    # Targets on different datasets answer different questions, whatever their ids.
    pairs = [(a, b) for a, b in combinations(sides, 2) if a.dataset.info.source == b.dataset.info.source]
    with work.connection() as con:
        comparisons = compare_all(con, pairs, aggregates)

    status, reason = verdict(targets, summaries, gates)
    definition = plan.suite.as_written()
    run = Run(
        run_id=draft.run_id,
        suite=plan.suite.name,
        version=0,
        status=status,
        started_at=draft.started_at,
        finished_at=draft.started_at,
        git_sha=plan.project.git_sha(),
        reason=reason,
        parent_run_id=plan.parent.run.run_id if plan.parent else None,
        row_limit=plan.limit,
        suite_file=str(plan.request.suite),
        suite_hash=fingerprint(definition),
        definition=to_json(definition),
        notes=plan.notes,
        flow_run_id=flow_run_id,
        evalyard_version=version("evalyard"),
        format_version=FORMAT_VERSION,
    )
    datasets = [dataset.info for dataset in work.datasets.values()]
    return RunResult(
        run=run, datasets=datasets, targets=targets, summaries=summaries, gates=gates, comparisons=comparisons
    )
