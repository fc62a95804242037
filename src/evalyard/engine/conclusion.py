"""From the targets' figures to a run's gates, comparisons and verdict."""

from dataclasses import replace
from importlib.metadata import version
from itertools import combinations

from evalyard.analysis.comparisons import compare_all
from evalyard.analysis.gates import threshold_gate, verdict
from evalyard.analysis.pairing import Side
from evalyard.engine.request import Request
from evalyard.engine.target_run import Work
from evalyard.formats.values import fingerprint, to_json
from evalyard.records import Run, RunResult
from evalyard.store.schema import FORMAT_VERSION


def conclude(work: Work, flow_run_id: str | None) -> RunResult:
    plan, draft = work.plan, work.draft
    outcomes = [work.outcomes[planned.id] for planned in plan.targets]
    targets = [outcome.info for outcome in outcomes]
    summaries = [summary for outcome in outcomes for summary in outcome.summaries]
    scorers = [scorer for planned in plan.targets for scorer in planned.scorers]
    gates = [
        threshold_gate(summary, scorer.entry, targets)
        for summary, scorer in zip(summaries, scorers, strict=True)
        if scorer.entry.threshold is not None
    ]
    sides = [
        Side(draft.run_id, work.datasets[each.info.dataset_id], each.info, {one.metric: one for one in each.summaries})
        for each in outcomes
    ]
    aggregates = {scorer.hash: combine for scorer in scorers if (combine := type(scorer.metric).aggregate)}
    # Targets on different datasets answer different questions, whatever their ids.
    pairs = [(a, b) for a, b in combinations(sides, 2) if a.dataset.info.source == b.dataset.info.source]
    with work.connection() as con:
        comparisons = compare_all(con, pairs, aggregates)

    status, reason = verdict(targets, summaries, gates)
    definition = plan.vault.redactor.hide(to_json(plan.suite.as_written()))
    request, parent_run_id = plan.request, plan.resuming.checkpoint.parent_run_id if plan.resuming else None
    if plan.parent:
        # A rescored run's calls were made by its parent, whose options a resume needs.
        made_by = Request.from_json(plan.parent.run.request)
        request = replace(
            made_by,
            suite=request.suite,
            targets=request.targets or made_by.targets,
            dataset=request.dataset or made_by.dataset,
        )
        parent_run_id = plan.parent.run.run_id
    run = Run(
        run_id=draft.run_id,
        suite=plan.suite.name,
        version=0,
        status=status,
        started_at=draft.started_at,
        finished_at=draft.started_at,
        git_sha=plan.project.git_sha(),
        reason=reason,
        unfinished=any(target.stopped for target in targets),
        parent_run_id=parent_run_id,
        request=request.to_json(),
        row_limit=plan.limit,
        suite_file=str(plan.request.suite),
        suite_hash=fingerprint(definition),
        definition=definition,
        notes=plan.notes,
        flow_run_id=flow_run_id,
        evalyard_version=version("evalyard"),
        format_version=FORMAT_VERSION,
    )
    return RunResult(
        run=run,
        datasets=[dataset.info for dataset in work.datasets.values()],
        targets=targets,
        summaries=summaries,
        pass_k=[each for outcome in outcomes for each in outcome.pass_k],
        gates=gates,
        comparisons=comparisons,
    )
