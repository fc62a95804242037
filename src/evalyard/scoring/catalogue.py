"""Every metric by name: the built-in ones, and the project's own."""

import inspect
import sys
import traceback
from functools import cached_property
from importlib import import_module, invalidate_caches
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any
from uuid import uuid4

from evalyard.errors import InputError, Where, guess
from evalyard.scoring import families
from evalyard.scoring.families import (
    agents,
    classification,
    combined,
    judged,
    meaning,
    numeric,
    operations,
    overlap,
    retrieval,
    structure,
    text,
    wording,
)
from evalyard.scoring.functions import metric_class
from evalyard.scoring.metric import Metric
from evalyard.scoring.per_row import RowOptions
from evalyard.scoring.scorer import Scorer
from evalyard.suite.evaluation import Extract, MetricEntry

FAMILIES = (
    text,
    wording,
    numeric,
    structure,
    overlap,
    meaning,
    classification,
    retrieval,
    agents,
    operations,
    judged,
    combined,
)
ENTRY_POINTS = "evalyard.metrics"


class Catalogue:
    def __init__(self, project_root: Path | None = None) -> None:
        self._metrics: dict[str, type[Metric]] = {}
        for family in FAMILIES:
            self._add_module(family)
        if project_root:
            self._add_project(project_root / "metrics")

    @cached_property
    def metrics(self) -> dict[str, type[Metric]]:
        """With those of installed packages, which are loaded only when they may be needed."""
        for point in entry_points(group=ENTRY_POINTS):
            try:
                loaded = point.load()
            except Exception as error:
                raise InputError(
                    f"The metrics at {point.value} do not load: {error!r}. Mend or uninstall that package."
                ) from None
            if isinstance(loaded, ModuleType):
                self._add_module(loaded)
            else:
                self._add(loaded)
        return self._metrics

    def scorer(self, entry: MetricEntry, extract: Extract | None, by_row: bool = True) -> Scorer:
        kind = self._metrics.get(entry.metric) or self.metrics.get(entry.metric)
        if kind is None:
            raise InputError(
                f'unknown metric "{entry.metric}".\n{guess(entry.metric, self.metrics)}`evalyard metrics` lists them. '
                "Your own go in the project's metrics/ folder, under @evalyard.metric.",
                entry.at("metric"),
            )
        metric = (by_row and RowOptions.of(entry, kind)) or kind.parse(entry.options)
        return Scorer(entry, metric, extract if metric.reads_output else None)

    def _add_module(self, module: ModuleType) -> None:
        for value in dict.fromkeys(filter(callable, vars(module).values())):
            if getattr(value, "__module__", None) == module.__name__:
                self._add(value)

    def _add(self, value: Any) -> None:
        is_class = isinstance(value, type) and issubclass(value, Metric) and "metric" in vars(value)
        if kind := value if is_class else metric_class(value):
            built_in = self._metrics.get(kind.metric, kind).__module__.startswith(f"{families.__name__}.")
            # A user's own metric wins, so that a new built-in of the same name breaks no project.
            if kind.metric in self._metrics and not built_in:
                raise InputError(
                    f'there are two metrics called "{kind.metric}". Rename one.',
                    Where(Path(inspect.getfile(inspect.unwrap(value)))),
                )
            self._metrics[kind.metric] = kind

    def _add_project(self, folder: Path) -> None:
        # A package of its own, so that files can import each other relatively and shadow nothing.
        package = ModuleType(f"evalyard_metrics_{uuid4().hex}")
        package.__path__ = [str(folder)]
        sys.modules[package.__name__] = package
        invalidate_caches()
        for file in sorted(folder.glob("[!.]*.py")):
            # Outside a project, metrics/ may be someone else's code, which is not ours to run.
            if b"evalyard" not in file.read_bytes():
                continue
            self._add_module(_import(f"{package.__name__}.{file.stem}", file))


def _import(name: str, file: Path) -> ModuleType:
    try:
        return import_module(name)
    except SyntaxError as error:
        raise InputError(f"{error.msg}. Mend this line.", Where(Path(error.filename or file), error.lineno)) from None
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        message = f"importing this file raised {type(error).__name__}: {error}. Mend it, or move it out of metrics/."
        raise InputError(message, Where(file, lines[-1] if lines else None)) from None
