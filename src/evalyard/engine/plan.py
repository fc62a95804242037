"""From a request to all that a run will do, checked as far as it can be without reading a row."""

from dataclasses import dataclass, field
from pathlib import Path

from evalyard.engine.request import Request
from evalyard.errors import InputError, choices, listing
from evalyard.formats.text import require_file
from evalyard.project import Project
from evalyard.records import DatasetInfo
from evalyard.scoring.catalogue import Catalogue
from evalyard.scoring.scorer import Scorer
from evalyard.store.folder import RunFolder
from evalyard.store.store import Store
from evalyard.suite.datasets import DatasetSpec, Roles
from evalyard.suite.evaluation import Evaluation
from evalyard.suite.model import Suite, load_suite
from evalyard.suite.targets import StaticSpec, TargetSpec
from evalyard.targets.base import Target
from evalyard.targets.static import StaticTarget
from evalyard.targets.stored import StoredTarget


@dataclass(frozen=True)
class PlannedDataset:
    spec: DatasetSpec
    # Where the rows come from, if not from the spec's own path.
    file: Path | None = None
    stored: DatasetInfo | None = None


@dataclass(frozen=True)
class PlannedTarget:
    id: str
    name: str
    type: str
    dataset_id: str
    target: Target
    scorers: list[Scorer]


@dataclass(frozen=True)
class Plan:
    request: Request
    project: Project
    store: Store
    suite: Suite
    parent: RunFolder | None
    datasets: dict[str, PlannedDataset] = field(default_factory=dict)
    targets: list[PlannedTarget] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def limit(self) -> int | None:
        return self.parent.run.row_limit if self.parent else self.request.limit


def make_plan(request: Request, project: Project) -> Plan:
    if request.limit is not None and request.limit < 1:
        raise InputError(f"A limit of {request.limit} selects no rows. Give 1 or more.")
    suite, store = load_suite(request.suite), Store(project.store)
    plan = Plan(request, project, store, suite, store.find(request.rescore) if request.rescore else None)
    catalogue = Catalogue(project.root)
    if plan.parent:
        _plan_rescore(plan, plan.parent, catalogue)
    else:
        _plan_run(plan, catalogue)
    if request.dataset:
        require_file(request.dataset, "The dataset")
        if len(plan.datasets) > 1:
            raise InputError(
                f"--dataset replaces one dataset, but these targets use {listing(plan.datasets)}. "
                "Choose targets that share one with --target."
            )
    return plan


def _plan_run(plan: Plan, catalogue: Catalogue) -> None:
    suite, request = plan.suite, plan.request
    if not suite.targets:
        raise InputError('the suite has no "targets". Add one.', suite.at("targets"))
    chosen = _chosen(request, [spec.id for spec in suite.targets])
    for spec in (spec for spec in suite.targets if spec.id in chosen):
        found = suite.dataset_for(spec)
        if found is None and request.dataset is None:
            raise InputError(f'target "{spec.id}" has no dataset. Give it or the suite a "dataset".', spec.at())
        dataset_id, dataset = found or ("dataset", DatasetSpec(path=str(request.dataset)))
        if request.dataset is None:
            require_file(dataset.file, "The dataset", dataset.at("path"))
        plan.datasets[dataset_id] = PlannedDataset(dataset, request.dataset)
        evaluation = spec.evaluation or suite.evaluation
        if evaluation is None:
            raise InputError(
                f'target "{spec.id}" has no metrics. Give it or the suite an "evaluation", such as '
                "{metrics: [exact_match]}, or {metrics: []} to leave it unscored.",
                spec.at(),
            )
        scorers = make_scorers(evaluation, catalogue)
        plan.targets.append(PlannedTarget(spec.id, spec.name or spec.id, spec.type, dataset_id, _target(spec), scorers))


def _plan_rescore(plan: Plan, parent: RunFolder, catalogue: Catalogue) -> None:
    suite, specs = plan.suite, {spec.id: spec for spec in plan.suite.targets}
    chosen = _chosen(plan.request, [target.target_id for target in parent.result.targets])
    for stored in (target for target in parent.result.targets if target.target_id in chosen):
        spec = specs.get(stored.target_id)
        evaluation = (spec and spec.evaluation) or suite.evaluation
        before, found = parent.dataset(stored), suite.dataset_for(spec)
        roles = Roles(
            id=before.id_column,
            input=before.input_column,
            expected=before.expected_column,
            context=before.context_column,
        )
        dataset = DatasetSpec(path=before.source, columns=roles, cluster_by=before.cluster_by)
        if found:
            # The suite may give columns other roles, but the outputs belong to the ids that they were stored under.
            given = found[1].columns.model_dump(exclude_none=True, exclude=set() if plan.request.dataset else {"id"})
            kept = found[1].columns if plan.request.dataset else roles
            dataset = found[1].model_copy(update={"columns": kept.model_copy(update=given)})
        plan.datasets[stored.dataset_id] = PlannedDataset(dataset, plan.request.dataset, before)
        scorers = make_scorers(evaluation, catalogue) if evaluation else []
        plan.targets.append(
            PlannedTarget(
                stored.target_id,
                stored.name,
                stored.type,
                stored.dataset_id,
                StoredTarget(parent, stored),
                scorers,
            )
        )
    if not any(target.scorers for target in plan.targets):
        raise InputError(f'the suite has no metrics for {listing(chosen)}. Give it an "evaluation".', suite.at())
    if absent := [name for name in specs if name not in {target.target_id for target in parent.result.targets}]:
        plan.notes.append(f"Not rescored, as run {parent.run.run_id} has no outputs of theirs: {listing(absent)}.")
    if plan.request.dataset is None:
        plan.notes.append("Scored against the dataset as it was stored. To use corrected answers, add --dataset FILE.")


def _chosen(request: Request, ids: list[str]) -> list[str]:
    for name in request.targets:
        if name not in ids:
            raise InputError(f'There is no target "{name}".\n{choices(name, "Targets", ids)}')
    return request.targets or ids


def _target(spec: TargetSpec) -> Target:
    assert isinstance(spec, StaticSpec)
    return StaticTarget(spec)


def make_scorers(evaluation: Evaluation, catalogue: Catalogue) -> list[Scorer]:
    scorers = [Scorer(entry, catalogue.build(entry), evaluation.extract_for(entry)) for entry in evaluation.metrics]
    for scorer in scorers:
        scale, threshold = scorer.metric.scale, scorer.entry.threshold
        too_low = threshold is not None and scale.low is not None and threshold < scale.low
        if too_low or (threshold is not None and scale.high is not None and threshold > scale.high):
            ends = f"from {scale.low} to {scale.high}".replace("None", "no limit").replace(".0", "")
            raise InputError(
                f'"threshold" is {threshold:g}, but {scorer.name} runs {ends}. Write 90% as 0.9.',
                scorer.entry.at("threshold"),
            )
    return scorers
