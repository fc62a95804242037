"""The regression gate: is tonight's drop real, or noise, or an outage?"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import scipy

from evalyard.analysis.comparisons import PAIRED, TIE, compare, compare_pairs
from evalyard.analysis.intervals import mean_of
from evalyard.analysis.pairing import Side, is_clustered
from evalyard.analysis.significance import ALPHA, holm, mcnemar
from evalyard.database import Connection, one_row
from evalyard.datasets.slices import Slice
from evalyard.errors import counted
from evalyard.records import Comparison, Gate, Verdict
from evalyard.scoring.metric import Aggregate
from evalyard.suite.regression import Watched

# New errors on more of the rows than this are an outage, however few rows there are.
OUTAGE_SHARE = 0.05


@dataclass(frozen=True)
class Watch:
    now: Side
    baseline: Side
    rule: Watched
    slice: Slice | None = None


@dataclass(frozen=True)
class Evidence:
    """One comparison with the baseline, and the same again under other readings of its doubtful rows."""

    overall: Comparison
    # Without the rows on which either run's target failed.
    answered: Comparison
    # With the rows that lack a score only tonight at their worst, and at their best.
    at_worst: Comparison
    at_best: Comparison
    new_errors: int = 0
    mended_errors: int = 0
    lost_to_errors: int = 0
    newly_unscored: int = 0
    std_error: float | None = None
    units: int = 0


def gather(con: Connection, watch: Watch, aggregates: Mapping[str, Aggregate]) -> Evidence:
    now, baseline, metric = watch.now, watch.baseline, watch.rule.metric
    summary = now.summaries[metric]
    overall = compare(con, now, baseline, metric, aggregates, watch.slice)
    if overall.diff is None:
        return Evidence(overall, overall, overall, overall)
    loss = "-diff" if summary.higher_is_better else "diff"
    unscored = "(state = 'without_score' AND b IS NOT NULL AND NOT a_abstained AND NOT a_failed)"
    new_errors, mended, lost_to_errors, newly_unscored = one_row(
        con,
        f"""SELECT count(*) FILTER (a_failed AND NOT b_failed), count(*) FILTER (b_failed AND NOT a_failed),
                   count(*) FILTER (a_failed AND {loss} > {TIE}), count(*) FILTER ({unscored})
            FROM pairs WHERE state IN ('paired', 'without_score')""",
    )
    spread = mean_of(con, PAIRED, "diff", "unit" if is_clustered(now, baseline) else None)
    con.execute("CREATE OR REPLACE TEMP TABLE all_pairs AS FROM pairs")

    def reread(query: str) -> Comparison:
        con.execute(f"CREATE OR REPLACE TEMP TABLE pairs AS {query}")
        return compare_pairs(
            con, now, baseline, replace(overall, diff=None, p_value=None), aggregates.get(summary.metric_hash)
        )

    def filled(value: float | None) -> Comparison:
        if not newly_unscored or value is None or summary.corpus:
            return overall
        return reread(
            f"SELECT * REPLACE (if({unscored}, {value}, a) AS a, if({unscored}, {value} - b, diff) AS diff, "
            f"if({unscored}, 'paired', state) AS state) FROM all_pairs"
        )

    best = summary.range_high if summary.higher_is_better else summary.range_low
    answered = reread("FROM all_pairs WHERE NOT (a_failed OR b_failed)") if new_errors else overall
    return Evidence(
        overall,
        answered,
        filled(summary.worst),
        filled(best),
        new_errors,
        mended,
        lost_to_errors,
        newly_unscored,
        spread.std_error if spread else None,
        spread.clusters if spread else 0,
    )


def regression_gates(watches: Sequence[Watch], evidence: Sequence[Evidence], alpha: float) -> list[Gate]:
    """Decide all of a suite's gates together, since Holm's correction runs across them."""
    tested = [
        at for at, watch in enumerate(watches) if evidence[at].overall.p_value is not None and _floor(watch) is None
    ]
    p_values = [evidence[at].overall.p_value or 0.0 for at in tested]
    return [
        _Judge(watch, evidence[at], alpha, p_values, tested.index(at) if at in tested else None).gate()
        for at, watch in enumerate(watches)
    ]


def _floor(watch: Watch) -> float | None:
    return watch.now.summaries[watch.rule.metric].drift_floor


@dataclass(frozen=True)
class _Judge:
    watch: Watch
    evidence: Evidence
    alpha: float
    family: list[float]
    # This gate's place in the family; None if it is not tested.
    index: int | None

    def gate(self) -> Gate:
        overall, rule = self.evidence.overall, self.watch.rule
        status, reason = self._decide()
        return Gate(
            target_id=overall.target_a,
            metric=rule.metric,
            slice=str(self.watch.slice) if self.watch.slice else None,
            kind="regression",
            status=status,
            blocking=rule.blocking,
            value=overall.value_a,
            reason=reason,
            baseline_run_id=overall.run_b,
            baseline_value=overall.value_b,
            n=overall.n,
            n_left_out=overall.n_unmatched + overall.n_changed + overall.n_without_score,
            p_value=None if self.index is None else overall.p_value,
            p_adjusted=self._adjusted(overall),
            n_lost=overall.b_better,
            n_gained=overall.a_better,
            n_lost_to_errors=self.evidence.lost_to_errors,
            lost_sample=overall.b_sample,
            detectable=self._detectable(),
        )

    def _decide(self) -> tuple[Verdict, str]:
        found = self.evidence
        if found.overall.diff is None:
            return "no_verdict", f"nothing is comparable with the baseline: {found.overall.reason}"
        failure, on_answered = self._failure(found.overall), self._failure(found.answered)
        if found.new_errors and not on_answered:
            rows = found.overall.n + found.overall.n_without_score
            surge = mcnemar(found.new_errors, found.mended_errors) < ALPHA or found.new_errors > OUTAGE_SHARE * rows
            # A figure that leaves failed rows out shows no drop, however many there are.
            felt = (
                _drop(found.overall) > self.watch.rule.ignore_below + TIE
                or self.watch.now.summaries[self.watch.rule.metric].worst is None
            )
            if failure or (surge and felt and found.new_errors > found.mended_errors):
                cause = f"{counted(found.new_errors, 'row')} failed that the baseline answered"
                return "no_verdict", f"target unavailable: {cause}, and the rows that both answered show no regression"
        if failure and self._failure(found.at_best):
            return "failed", failure
        unbounded = found.at_worst is found.overall and found.newly_unscored > OUTAGE_SHARE * found.overall.n
        if failure or unbounded or self._failure(found.at_worst):
            return "no_verdict", f"{counted(found.newly_unscored, 'unscored row')} could tip it either way"
        abstaining = found.overall.not_applicable_a - found.overall.not_applicable_b
        if abstaining > 0 and (found.overall.not_applicable_p or 0) < self.alpha:
            return "no_verdict", f"{counted(abstaining, 'more row')} than in the baseline are not applicable"
        return "passed", ""

    def _failure(self, comparison: Comparison) -> str | None:
        rule, drop, floor = self.watch.rule, _drop(comparison), _floor(self.watch)
        if drop <= TIE:
            return None
        if rule.max_drift is not None and drop > rule.max_drift + TIE:
            return f"worse by more than max_drift ({rule.max_drift:g})"
        if drop < rule.ignore_below - TIE:
            return None
        if floor is not None:
            allowed = max(rule.tolerance * abs(comparison.value_b or 0), floor)
            return f"worse by more than the tolerance of {rule.tolerance:.0%}" if drop > allowed * (1 + 1e-9) else None
        adjusted = self._adjusted(comparison)
        return "a significant drop" if adjusted is not None and adjusted < self.alpha else None

    def _adjusted(self, comparison: Comparison) -> float | None:
        if self.index is None or comparison.p_value is None:
            return None
        return holm([*self.family[: self.index], comparison.p_value, *self.family[self.index + 1 :]])[self.index]

    def _detectable(self) -> float | None:
        """The smallest drop that the test would flag, with as much noise as tonight's. None if there is none."""
        found, summary = self.evidence, self.watch.now.summaries[self.watch.rule.metric]
        if self.index is None or summary.corpus:
            return None
        level = self.alpha / len(self.family)
        fewest = math.floor(1 - math.log2(level)) + 1
        if found.overall.test == "paired t" and found.std_error:
            return float(scipy.special.stdtrit(found.units - 1, 1 - level / 2)) * found.std_error
        if found.units < fewest or summary.range_low is None or summary.range_high is None:
            return None
        least = fewest / found.units * (summary.range_high - summary.range_low)
        if found.overall.test != "mcnemar":
            return -float(scipy.special.ndtri(level / 2)) * found.std_error if found.std_error else least
        noise = min(found.overall.a_better, found.overall.b_better)
        extra = next(
            (rows for rows in range(fewest, found.units - 2 * noise + 1) if mcnemar(noise + rows, noise) < level), None
        )
        return extra and extra / found.units


def _drop(comparison: Comparison) -> float:
    return (comparison.diff or 0.0) * (-1 if comparison.higher_is_better else 1)
