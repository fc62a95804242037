"""A suite for the commonest job, a dataset and files of outputs, made without writing one."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from slugify import slugify

from evalyard.engine.request import Request
from evalyard.errors import UNWRITTEN, InputError
from evalyard.formats.places import is_address


def quick_suite(
    dataset: str,
    outputs: Sequence[str],
    metrics: Sequence[str],
    folder: Path,
    extract: str | None = None,
    output_path: str | None = None,
) -> str:
    """YAML whose paths start at `folder`. An output is FILE or NAME=FILE; a metric is a name or a YAML block."""
    if not outputs:
        raise InputError("Name at least one file of outputs.")
    named = [
        (name, file) if "=" in each and not Path(each).exists() else ("", each)
        for each in outputs
        for name, _, file in [each.partition("=")]
    ]
    stems = [
        slugify(Path(file).name.removesuffix(".gz").rpartition(".")[0] or file, allow_unicode=True) for _, file in named
    ]
    targets = []
    for (name, file), stem in zip(named, stems, strict=True):
        fallback = stem if stems.count(stem) == 1 else slugify(file.rpartition(".")[0], allow_unicode=True)
        target = {"id": name or fallback, "type": "static", "output_file": _from(folder, Path(file))}
        targets.append(target | ({"output_path": output_path} if output_path else {}))
    evaluation: dict[str, Any] = {"extract": {"regex": extract}} if extract else {}
    suite = {
        "name": f"compare-{re.split(r'[.?]', Path(dataset).name)[0]}",
        "dataset": dataset if is_address(dataset) else _from(folder, Path(dataset)),
        "evaluation": evaluation | {"metrics": [_metric(text) for text in metrics]},
        "targets": targets,
    }
    return yaml.safe_dump(suite, sort_keys=False, allow_unicode=True)


def quick_request(dataset: str, outputs: Sequence[str], metrics: Sequence[str], **options: str | None) -> Request:
    return Request(suite=UNWRITTEN, suite_text=quick_suite(dataset, outputs, metrics, Path.cwd(), **options))


def _metric(text: str) -> Any:
    try:
        return yaml.safe_load(text) if text.lstrip().startswith("{") else text
    except yaml.YAMLError:
        raise InputError(
            f"{text} is not a metric. Give a name, or a block: {{metric: contains, value: refund}}."
        ) from None


def _from(folder: Path, file: Path) -> str:
    return str(file) if file.is_absolute() else os.path.relpath(file, folder)
