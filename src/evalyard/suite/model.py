"""A whole suite."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from evalyard.errors import InputError, Where, choices
from evalyard.suite.datasets import DatasetSpec
from evalyard.suite.document import Block, read_document
from evalyard.suite.evaluation import Evaluation
from evalyard.suite.section import Name, Section
from evalyard.suite.targets import StaticSpec, TargetSpec, flatten

TARGET_TYPES: dict[str, type[TargetSpec]] = {"static": StaticSpec}
DEFAULT_DATASET = "dataset"


def _target(value: Any) -> TargetSpec:
    if not isinstance(value, Block):
        raise ValueError('holds targets, each a block of keys such as "id" and "type"')
    block = flatten(value)
    kind = str(block.get("type"))
    if kind not in TARGET_TYPES:
        raise InputError(f'unknown type "{kind}".\n{choices(kind, "Types", TARGET_TYPES)}', block.at("type"))
    return TARGET_TYPES[kind].parse(block)


class Suite(Section):
    name: Name
    description: str | None = None
    dataset: DatasetSpec | None = None
    datasets: dict[str, DatasetSpec] = Field(default_factory=dict)
    evaluation: Evaluation | None = None
    targets: list[Annotated[SerializeAsAny[TargetSpec], BeforeValidator(_target)]] = Field(default_factory=list)

    @model_validator(mode="after")
    def _ids_differ(self) -> Self:
        seen: dict[str, TargetSpec] = {}
        for target in self.targets:
            if (other := seen.setdefault(target.id, target)) is not target:
                message = f'the target at {other.at()} has the id "{target.id}" too. Give each its own "id".'
                raise InputError(message, target.at("id"))
        return self

    def dataset_for(self, target: TargetSpec | None) -> tuple[str, DatasetSpec] | None:
        """A target's dataset, or the suite's, with the id that it has in the store."""
        own = target is not None and target.dataset is not None
        spec = target.dataset if target and own else self.dataset
        if spec is None:
            return next(iter(self.datasets.items())) if len(self.datasets) == 1 else None
        name = spec.id or spec.path or ""
        if name in self.datasets:
            return name, self.datasets[name]
        if spec.id:
            message = f'there is no dataset "{name}".\n{choices(name, "Named datasets", self.datasets)}'
            raise InputError(message, spec.at("id"))
        return (f"targets.{target.id}.dataset" if target and own else DEFAULT_DATASET), spec


def load_suite(path: Path) -> Suite:
    path = path.absolute()
    return suite_from(read_document(path), path)


def suite_from(document: Any, path: Path) -> Suite:
    if not isinstance(document, Block):
        raise InputError('a suite is a block of keys: "name", "dataset", "evaluation", "targets".', Where(path, 1))
    if document.get("name") is None:
        document.put("name", path.stem, document.where)
    return Suite.parse(document)
