"""Evaluate LLMs and agents, with intervals and paired tests."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evalyard.errors import EvalyardError, NotApplicable
    from evalyard.scoring.functions import metric
    from evalyard.scoring.metric import Scored
    from evalyard.tracing import traced

__all__ = ["EvalyardError", "NotApplicable", "Scored", "metric", "traced"]

# Resolved on first use, so that `evalyard --help` loads neither Arrow nor DuckDB.
_MODULES = {
    "EvalyardError": "errors",
    "NotApplicable": "errors",
    "traced": "tracing",
    "Scored": "scoring.metric",
    "metric": "scoring.functions",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'evalyard' has no attribute {name!r}")
    return getattr(import_module(f"evalyard.{_MODULES[name]}"), name)
