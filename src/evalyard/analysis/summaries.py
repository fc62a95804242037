"""A target's figures: what became of its rows, and each metric's value with its interval."""

import math
from dataclasses import replace
from functools import partial

from evalyard.analysis.corpus import corpus_figure, unit_sums
from evalyard.analysis.intervals import (
    Interval,
    bootstrap,
    clip,
    effective_count,
    mean_of,
    percentile_interval,
    quantile_of,
    t_interval,
    wilson,
)
from evalyard.database import Connection, first_column, literal, one_row
from evalyard.datasets.slices import Slice
from evalyard.datasets.snapshot import Snapshot
from evalyard.errors import clipped
from evalyard.formats.values import to_json
from evalyard.records import SAMPLE_SIZE, Summary, TargetInfo
from evalyard.scoring.columns import dataset_columns
from evalyard.scoring.metric import Aggregate
from evalyard.scoring.scorer import NOT_EXTRACTED, Scorer

# A timeout counts at its elapsed time. Other failures are often instant, and would flatter a target.
TIMED = "status = 'ok' OR error_kind = 'timeout'"

_OUTPUT_FIGURES = {
    **{f"n_{status}": f"count(*) FILTER (status = '{status}')" for status in ("ok", "error", "missing", "skipped")},
    "n_cut_off": "count(*) FILTER (finish_reason = 'length')",
    "n_refused": "count(*) FILTER (finish_reason = 'refusal')",
    "n_filtered": "count(*) FILTER (finish_reason = 'filtered')",
    "input_tokens": "TRY_CAST(sum(input_tokens) AS BIGINT)",
    "output_tokens": "TRY_CAST(sum(output_tokens) AS BIGINT)",
    "cost_usd": "sum(cost_usd)",
    "model": "mode(model)",
    "latency_p50_ms": f"quantile_cont(latency_ms, 0.5) FILTER ({TIMED})",
    "latency_p95_ms": f"quantile_cont(latency_ms, 0.95) FILTER ({TIMED})",
}


def count_outputs(con: Connection, dataset: Snapshot, target: TargetInfo) -> TargetInfo:
    outputs = dataset.folder.outputs(target)
    values = one_row(con, f"SELECT {', '.join(_OUTPUT_FIGURES.values())} FROM {outputs}")
    figures = dict(zip(_OUTPUT_FIGURES, values, strict=True))
    figures["model"] = target.model or figures["model"]
    missing = f"SELECT row_id FROM {outputs} WHERE status = 'missing' GROUP BY 1 ORDER BY min(position)"
    errors = con.sql(
        f"SELECT count(*), error FROM {outputs} WHERE status IN ('error', 'skipped') "
        "GROUP BY error ORDER BY 1 DESC, min(position) LIMIT 3"
    ).fetchall()
    return replace(
        target,
        **figures,
        missing_sample=first_column(con, f"{missing} LIMIT {SAMPLE_SIZE}"),
        common_errors=[f"{count:,} × {clipped(' '.join(error.split()), 300)}" for count, error in errors],
    )


def summarise(
    con: Connection, dataset: Snapshot, target: TargetInfo, scorer: Scorer, part: Slice | None = None
) -> Summary:
    within = f"AND row_id IN {part.rows(dataset)}" if part else ""
    scores = f"(FROM {dataset.folder.scores(target)} WHERE metric = {literal(scorer.name)} {within})"
    scored, failed, failed_in, unscored, not_applicable, not_extracted, binary, highest, reason, cost = one_row(
        con,
        f"""SELECT count(*) FILTER (status = 'scored'), count(*) FILTER (status = 'target_failed'),
                   count(value) FILTER (status = 'target_failed'),
                   count(*) FILTER (status = 'unscored'), count(*) FILTER (status = 'not_applicable'),
                   count(*) FILTER (starts_with(reason, '{NOT_EXTRACTED}:') AND status != 'target_failed'),
                   bool_and(value IN (0, 1)), max(value), mode(reason) FILTER (status = 'unscored'), sum(cost_usd)
            FROM {scores}""",
    )
    scale, aggregate = scorer.scale, scorer.aggregate
    if scale.pass_fail is None:
        # A function that declares no range shows by its values whether it is a share.
        scale = replace(scale, pass_fail=bool(binary), high=1.0 if highest is not None and highest <= 1 else None)

    clustered = bool(dataset.info.cluster_by) or target.repeats > 1
    rows = f"(SELECT *, position AS unit FROM {scores})"
    if dataset.info.cluster_by:
        rows = f"(SELECT s.*, c.cluster AS unit FROM {scores} s JOIN {dataset.relation} c USING (position))"
    value = std_error = interval = None
    method = "bootstrap" if aggregate else "wilson" if scale.pass_fail else "t"
    statistic = scorer.metric.statistic()
    if isinstance(statistic, float):
        method, (value, interval) = "order statistics", quantile_of(con, rows, statistic, clustered)
    elif aggregate:
        value, std_error, interval = _corpus(con, rows, aggregate, scale.worst)
    elif mean := mean_of(con, rows, "value", "unit" if clustered else None):
        if statistic == "sum":
            mean = replace(mean, value=mean.value * mean.n, std_error=mean.std_error and mean.std_error * mean.n)
        value, std_error = mean.value, mean.std_error
        interval = wilson(mean.value, effective_count(mean)) if scale.pass_fail else t_interval(mean)
    if value is not None:
        interval = clip(interval, scale.low, scale.high)

    return Summary(
        target_id=target.target_id,
        metric=scorer.name,
        value=value,
        ci_low=interval[0] if interval else None,
        ci_high=interval[1] if interval else None,
        n=scored + failed_in,
        n_failed=failed,
        n_unscored=unscored,
        n_not_applicable=not_applicable,
        n_not_extracted=not_extracted,
        std_error=std_error,
        method=f"clustered {method}" if clustered else method,
        common_reason=reason and clipped(reason, 300),
        judge_cost_usd=cost,
        pass_fail=bool(scale.pass_fail),
        corpus=aggregate is not None,
        higher_is_better=scale.higher_is_better,
        range_low=scale.low,
        range_high=scale.high,
        columns_used=dataset_columns(scorer, dataset),
        metric_hash=scorer.hash,
        definition=to_json(scorer.definition),
        statistic=statistic if isinstance(statistic, str) else f"p{statistic * 100:g}",
        drift_floor=scale.drift_floor,
        slice_by=part.column if part else None,
        slice=part.value if part else None,
    )


def _corpus(
    con: Connection, rows: str, aggregate: Aggregate, worst: float | None
) -> tuple[float | None, float | None, Interval | None]:
    units = unit_sums(con, rows)
    units = units[units[:, :2].any(axis=1)]
    figure = partial(corpus_figure, aggregate=aggregate, worst=worst)
    value = figure(units.sum(axis=0))
    if not math.isfinite(value):
        return None, None, None
    if len(units) < 2:
        return value, None, None
    resampled = bootstrap(units, figure)
    return value, float(resampled.std()), percentile_interval(resampled)
