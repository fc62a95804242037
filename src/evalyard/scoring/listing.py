"""What the catalogue says of a metric, for `evalyard metrics` and the reference page."""

import inspect
from dataclasses import dataclass

from evalyard.formats.values import to_json
from evalyard.scoring.functions import FunctionMetric
from evalyard.scoring.metric import Metric


@dataclass(frozen=True)
class Listed:
    name: str
    family: str
    description: str
    needs: list[str]
    range: tuple[float | None, float | None]
    direction: str
    # Each option's default and meaning.
    options: dict[str, str]


def describe(kind: type[Metric]) -> Listed:
    options = {
        field.alias or name: "; ".join(
            filter(
                None,
                (
                    "required" if field.is_required() else f"default `{to_json(field.default)}`",
                    field.description,
                ),
            )
        )
        for name, field in kind.model_fields.items()
    }
    return Listed(
        name=kind.metric,
        family="project" if issubclass(kind, FunctionMetric) else kind.__module__.rpartition(".")[2],
        description=" ".join(inspect.cleandoc(kind.__doc__ or "").partition("\n\n")[0].split()),
        needs=list(kind.model_construct().needs()),
        range=(kind.scale.low, kind.scale.high),
        direction="higher" if kind.scale.higher_is_better else "lower",
        options=options,
    )
