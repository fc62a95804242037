"""How a suite names a dataset."""

from pathlib import Path
from typing import Self

from pydantic import model_validator

from evalyard.suite.section import Name, Section, beside


class Roles(Section):
    """The dataset's own name for each column that has a meaning."""

    id: Name | None = None
    input: Name | None = None
    expected: Name | None = None
    context: Name | None = None


class DatasetSpec(Section):
    """A file, or by `id` one of the suite's named `datasets`."""

    shorthand = "path"

    path: Name | None = None
    id: Name | None = None
    columns: Roles = Roles()
    cluster_by: Name | None = None

    @model_validator(mode="after")
    def _file_or_name(self) -> Self:
        if self.path is None and self.id is None:
            raise ValueError('a dataset needs a "path", or the "id" of one under "datasets"')
        if self.id is not None and self.model_fields_set != {"id"}:
            raise ValueError('a dataset given by "id" takes its other keys from "datasets"')
        return self

    @property
    def file(self) -> Path:
        return beside(self.at(), self.path or "")
