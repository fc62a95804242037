"""A metric as a suite uses it, and the rules that decide each row's status."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evalyard.errors import Unscorable
from evalyard.formats.values import fingerprint
from evalyard.scoring.batch import Batch, Scores, Status
from evalyard.scoring.extract import describe, extractor
from evalyard.scoring.metric import Metric
from evalyard.suite.evaluation import Extract, MetricEntry

NOT_EXTRACTED = "extraction failed"


@dataclass(frozen=True)
class Extracted:
    """The answer in each output, null where there is none, and why where the search itself failed."""

    answers: pa.Array
    failures: dict[int, str]


def extract_all(spec: Extract, batch: Batch) -> Extracted:
    find = extractor(spec)
    answers: list[str | None] = []
    failures = {}
    for row, output in enumerate(batch.values("output")):
        batch.control.check()
        try:
            answers.append(None if output is None else find(output))
        except Unscorable as cause:
            answers.append(None)
            failures[row] = str(cause)
    return Extracted(pa.array(answers, pa.string()), failures)


@dataclass(frozen=True)
class Scorer:
    entry: MetricEntry
    metric: Metric
    extract: Extract | None

    @property
    def name(self) -> str:
        return self.entry.label

    @property
    def definition(self) -> dict[str, Any]:
        """All that decides a score. Defaults are left out, so that a new option unpairs nothing."""
        return {
            "metric": self.metric.metric,
            "version": self.metric.version,
            "options": self.metric.model_dump(mode="json", exclude_defaults=True, by_alias=True),
            "extract": self.extract and self.extract.model_dump(exclude_none=True, by_alias=True),
        }

    @property
    def hash(self) -> str:
        return fingerprint(self.definition)

    def score(self, batch: Batch, extracted: Extracted | None) -> Scores:
        scores = Scores.blank(len(batch))
        answered = np.array(pc.equal(batch.table["status"], "ok"))
        applies = np.ones(len(batch), np.bool_)
        if "expected" in self.metric.needs():
            applies = np.array(pc.is_valid(batch.table["answers"]))
        for row in np.flatnonzero(~applies).tolist():
            scores.mark(row, Status.not_applicable, "the row has no expected answer")

        worst = math.nan if self.metric.scale.worst is None else self.metric.scale.worst
        failed = applies & ~answered
        if failed.any():
            scores.values[failed] = self.metric.score_failed(batch.where(failed))
            scores.statuses[failed] = Status.target_failed
        scores.reasons.update(
            zip(np.flatnonzero(failed).tolist(), batch.table["error"].filter(failed).to_pylist(), strict=True)
        )

        ready = applies & answered
        if self.extract and extracted:
            found = np.array(pc.is_valid(extracted.answers))
            for row in np.flatnonzero(ready & ~found).tolist():
                # A wrong answer, unless the search broke or this scale has no score for one.
                wrong = row not in extracted.failures and not math.isnan(worst)
                reason = extracted.failures.get(row) or f"{NOT_EXTRACTED}: {describe(self.extract)}"
                scores.mark(row, Status.scored if wrong else Status.unscored, reason)
                scores.values[row] = worst
            ready &= found
            batch = batch.with_output(extracted.answers)
        if ready.any():
            scores.fill(ready, self._checked(self.metric.score(batch.where(ready))))
        scores.values[scores.statuses >= Status.unscored] = math.nan
        return scores

    def _checked(self, scores: Scores) -> Scores:
        """NaN and values off the metric's scale are failures of the metric, never scores."""
        if type(self.metric).aggregate:
            return scores
        scale = self.metric.scale
        low, high = (
            -math.inf if scale.low is None else scale.low,
            math.inf if scale.high is None else scale.high,
        )
        usable = np.isfinite(scores.values) & (scores.values >= low) & (scores.values <= high)
        for row in np.flatnonzero(~usable & (scores.statuses == Status.scored)).tolist():
            value = scores.values[row]
            outside = f", outside its range of {low:g} to {high:g}; declare another `range`"
            scores.mark(row, Status.unscored, f"the metric gave {value:g}{outside if math.isfinite(value) else ''}")
        return scores
