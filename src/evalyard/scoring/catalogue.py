"""Every metric by name: the built-in ones, and the project's own."""

import sys
import traceback
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType
from uuid import uuid4

from evalyard.errors import InputError, Where, choices
from evalyard.scoring import numeric, operations, structure, text
from evalyard.scoring.functions import metric_class
from evalyard.scoring.metric import Metric
from evalyard.suite.evaluation import MetricEntry

FAMILIES = (text, numeric, structure, operations)


class Catalogue:
    def __init__(self, project_root: Path | None = None) -> None:
        self.metrics: dict[str, type[Metric]] = {
            kind.metric: kind
            for family in FAMILIES
            for kind in vars(family).values()
            if isinstance(kind, type) and issubclass(kind, Metric) and "metric" in vars(kind)
        }
        if project_root:
            self._add_project(project_root / "metrics")

    def build(self, entry: MetricEntry) -> Metric:
        if entry.metric not in self.metrics:
            raise InputError(
                f'unknown metric "{entry.metric}".\n{choices(entry.metric, "Metrics", sorted(self.metrics))}\n'
                "Your own go in the project's metrics/ folder, under @evalyard.metric.",
                entry.at("metric"),
            )
        return self.metrics[entry.metric].parse(entry.options)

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
            module = _import(f"{package.__name__}.{file.stem}", file)
            for value in dict.fromkeys(filter(callable, vars(module).values())):
                if getattr(value, "__module__", None) == module.__name__ and (kind := metric_class(value, file)):
                    if kind.metric in self.metrics:
                        message = f'there is already a metric called "{kind.metric}". Rename this function.'
                        raise InputError(message, Where(file))
                    self.metrics[kind.metric] = kind


def _import(name: str, file: Path) -> ModuleType:
    try:
        return import_module(name)
    except SyntaxError as error:
        raise InputError(f"{error.msg}. Mend this line.", Where(Path(error.filename or file), error.lineno)) from None
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        message = f"importing this file raised {type(error).__name__}: {error}. Mend it, or move it out of metrics/."
        raise InputError(message, Where(file, lines[-1] if lines else None)) from None
