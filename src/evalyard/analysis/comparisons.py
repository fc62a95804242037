"""Paired comparisons of two targets."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from evalyard.analysis.corpus import corpus_figure, unit_sums
from evalyard.analysis.intervals import (
    BOOTSTRAP_UNITS,
    Interval,
    bootstrap,
    clip,
    mean_of,
    percentile_interval,
    t_interval,
    wilson,
)
from evalyard.analysis.pairing import Side, is_clustered, pair_rows
from evalyard.analysis.significance import bootstrap_p, holm, mcnemar, paired_t, sign_flip
from evalyard.database import Connection, first_column, one_row
from evalyard.datasets.slices import Slice
from evalyard.records import SAMPLE_SIZE, Comparison
from evalyard.scoring.batch import Floats
from evalyard.scoring.metric import Aggregate

PAIRED = "(FROM pairs WHERE state = 'paired')"
# Means over repeats can differ in their last bit with no difference behind it.
TIE = 1e-12


def compare_all(
    con: Connection, pairs: Sequence[tuple[Side, Side]], aggregates: Mapping[str, Aggregate]
) -> list[Comparison]:
    """Each pair on each metric that both have, with Holm's correction across all of them."""
    return adjusted(
        [compare(con, a, b, metric, aggregates) for a, b in pairs for metric in a.summaries if metric in b.summaries]
    )


def adjusted(family: Sequence[Comparison]) -> list[Comparison]:
    corrected = iter(holm([each.p_value for each in family if each.p_value is not None]))
    return [each if each.p_value is None else replace(each, p_adjusted=next(corrected)) for each in family]


def compare(
    con: Connection, a: Side, b: Side, metric: str, aggregates: Mapping[str, Aggregate], part: Slice | None = None
) -> Comparison:
    """`aggregates` holds each corpus metric's way from sums to a figure, by its metric hash."""
    in_a, in_b = a.summaries[metric], b.summaries[metric]
    result = Comparison(
        metric=metric,
        run_a=a.run_id,
        target_a=a.target.target_id,
        run_b=b.run_id,
        target_b=b.target.target_id,
        n=0,
        pass_fail=in_a.pass_fail and in_b.pass_fail,
        is_share=in_a.is_share and in_b.is_share,
        higher_is_better=in_a.higher_is_better,
    )
    if stopped := [side.target.target_id for side in (a, b) if side.target.stopped]:
        return replace(result, reason=f"{stopped[0]} stopped early")
    if in_a.metric_hash != in_b.metric_hash:
        return replace(result, reason="the metric is defined differently on the two sides; rescore one")
    if in_a.corpus and in_a.metric_hash not in aggregates:
        return replace(result, reason="the metric's code has changed since; rescore both runs")
    pair_rows(con, a, b, metric, part)
    return compare_pairs(con, a, b, result, aggregates.get(in_a.metric_hash))


def compare_pairs(con: Connection, a: Side, b: Side, result: Comparison, aggregate: Aggregate | None) -> Comparison:
    """Fill in a comparison from the table `pairs`."""
    gain = "diff" if result.higher_is_better else "-diff"
    a_wins, b_wins = f"state = 'paired' AND {gain} > {TIE}", f"state = 'paired' AND {gain} < -{TIE}"
    both = "state IN ('paired', 'without_score')"
    conditions = {
        "n": "state = 'paired'",
        "n_unmatched": "state = 'unmatched'",
        "n_changed": "state = 'changed'",
        "n_without_score": "state = 'without_score'",
        "a_better": a_wins,
        "b_better": b_wins,
        "not_applicable_a": f"{both} AND a_abstained",
        "not_applicable_b": f"{both} AND b_abstained",
        "both_abstained": f"{both} AND a_abstained AND b_abstained",
    }
    values = one_row(con, f"SELECT {', '.join(f'count(*) FILTER ({each})' for each in conditions.values())} FROM pairs")
    counts = dict(zip(conditions, values, strict=True))
    shared = counts.pop("both_abstained")
    result = replace(result, **counts)
    if result.not_applicable_a or result.not_applicable_b:
        p = mcnemar(result.not_applicable_a - shared, result.not_applicable_b - shared)
        result = replace(result, not_applicable_p=p)
    if not result.n:
        return replace(result, reason="no row has the same id and content, and a score, on both sides")

    sample = f"SELECT row_id FROM pairs WHERE {{}} ORDER BY abs(diff) DESC, position LIMIT {SAMPLE_SIZE}"
    result = replace(
        result,
        a_sample=first_column(con, sample.format(a_wins)),
        b_sample=first_column(con, sample.format(b_wins)),
    )
    if (statistic := a.summaries[result.metric].statistic).startswith("p"):
        return _by_quantile(con, result, float(statistic[1:]) / 100)
    return _by_bootstrap(con, a, b, result, aggregate) if aggregate else _by_mean(con, a, b, result)


def _by_mean(con: Connection, a: Side, b: Side, result: Comparison) -> Comparison:
    clustered = is_clustered(a, b)
    difference = mean_of(con, PAIRED, "diff", "unit" if clustered else None)
    assert difference is not None
    if clustered:
        totals = con.sql(f"SELECT fsum(diff) AS total FROM {PAIRED} GROUP BY unit ORDER BY unit").fetchnumpy()
        test, p = "sign-flip", sign_flip(np.asarray(totals["total"]))
    elif result.pass_fail:
        test, p = "mcnemar", mcnemar(result.a_better, result.b_better)
    else:
        test, p = "paired t", paired_t(difference)

    summary = a.summaries[result.metric]
    bounded = summary.range_low is not None and summary.range_high is not None
    span = (summary.range_high or 0) - (summary.range_low or 0) if bounded else None
    interval: Interval | None = t_interval(difference)
    if span and (difference.std_error or 0) < TIE:
        # No spread was seen, which does not mean none exists: bound the share of rows that could differ.
        unseen = wilson(0, difference.clusters)[1]
        interval = (
            difference.value - unseen * (span + difference.value),
            difference.value + unseen * (span - difference.value),
        )
    interval = clip(interval, span and -span, span)
    value_a, value_b = one_row(con, f"SELECT favg(a), favg(b) FROM {PAIRED}")
    times = result.n * a.target.repeats if summary.statistic == "sum" else 1
    interval = interval and (interval[0] * times, interval[1] * times)
    return _filled(result, value_a * times, value_b * times, difference.value * times, interval, test, p)


def _by_quantile(con: Connection, result: Comparison, share: float) -> Comparison:
    """A paired bootstrap over units, on a histogram of the values, since bin counts add up."""
    table = con.sql(f"SELECT dense_rank() OVER (ORDER BY unit) - 1 AS unit, a, b FROM {PAIRED}").fetchnumpy()
    units, sides = np.asarray(table["unit"]) % BOOTSTRAP_UNITS, [np.asarray(table[side]) for side in "ab"]
    # The bins are narrowest around the wanted quantile of each side.
    near = np.clip(share + np.sinh(np.linspace(-6, 6, 61)) / 200, 0, 1)
    edges = [np.unique(np.quantile(values, near, method="inverted_cdf")) for values in sides]
    counts = [np.zeros((units.max() + 1, len(each))) for each in edges]
    for histogram, values, ends in zip(counts, sides, edges, strict=True):
        np.add.at(histogram, (units, np.searchsorted(ends, values)), 1)

    def difference(sums: Floats) -> float:
        totals = [np.cumsum(part) for part in np.split(sums, [len(edges[0])])]
        in_a, in_b = (
            ends[np.searchsorted(total, share * total[-1])] for ends, total in zip(edges, totals, strict=True)
        )
        return float(in_a - in_b)

    value_a, value_b = (float(np.quantile(values, share)) for values in sides)
    return _resampled(result, value_a, value_b, np.hstack(counts), difference)


def _by_bootstrap(con: Connection, a: Side, b: Side, result: Comparison, aggregate: Aggregate) -> Comparison:
    sums_a, sums_b = (
        unit_sums(con, f"(SELECT s.*, unit FROM {side.scores(result.metric)} s JOIN {PAIRED} USING (row_id))")
        for side in (a, b)
    )
    worst, split = a.summaries[result.metric].worst, sums_a.shape[1]

    def difference(sums: Floats) -> float:
        return corpus_figure(sums[:split], aggregate, worst) - corpus_figure(sums[split:], aggregate, worst)

    value_a, value_b = (corpus_figure(sums.sum(axis=0), aggregate, worst) for sums in (sums_a, sums_b))
    if not math.isfinite(value_a - value_b):
        return replace(result, reason="the metric has no value on the paired rows")
    return _resampled(result, value_a, value_b, np.hstack([sums_a, sums_b]), difference)


def _resampled(result: Comparison, a: float, b: float, units: Floats, difference: Aggregate) -> Comparison:
    draws = bootstrap(units, difference)
    # A few units resample to the same sign every time; their signs cannot show more than a coin would.
    p = max(bootstrap_p(draws), mcnemar(len(units), 0))
    return _filled(result, a, b, a - b, percentile_interval(draws), "bootstrap", p)


def _filled(
    result: Comparison, a: float, b: float, diff: float, interval: Interval | None, test: str, p: float
) -> Comparison:
    low, high = interval or (None, None)
    return replace(result, value_a=a, value_b=b, diff=diff, ci_low=low, ci_high=high, test=test, p_value=p)
