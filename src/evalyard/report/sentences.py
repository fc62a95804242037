"""Figures and findings as plain text, for every kind of report."""

from collections.abc import Iterator

from evalyard.analysis.significance import ALPHA
from evalyard.errors import counted, listing
from evalyard.records import Comparison, Run, RunResult, Summary, TargetInfo, Verdict

VERDICTS: dict[Verdict, str] = {"passed": "Passed", "failed": "Failed", "no_verdict": "No verdict"}


def number(value: float | None, share: bool, digits: int = 1) -> str:
    if value is None:
        return "–"
    if share:
        # 9,999 of 10,000 must not read as all of them, nor 1 as none.
        while digits < 6 and 0 < value < 1 and round(value * 100, digits) in (0, 100):
            digits += 1
        return f"{value * 100:.{digits}f}%"
    return (f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.{digits + 3}g}").replace("-", "−")


def signed(value: float, share: bool) -> str:
    size = f"{abs(value) * 100:.1f}" if share else number(abs(value), share)
    if share and value and size == "0.0":
        size = f"{abs(value) * 100:.4f}".rstrip("0").removesuffix(".")
    return size if abs(value) < 1e-12 else f"{'+' if value > 0 else '−'}{size}"


def dollars(cost: float) -> str:
    return f"${cost:,.{2 if cost >= 1 else 4}f}"


def p_text(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def p_pair(p: float, adjusted: float) -> str:
    after = p_text(adjusted).removeprefix("p ").removeprefix("= ")
    return p_text(p) + ("" if p_text(adjusted) == p_text(p) else f", {after} after Holm")


def interval(summary: Summary) -> str:
    if summary.ci_low is None:
        return "–"
    return f"{number(summary.ci_low, summary.is_share).rstrip('%')} to {number(summary.ci_high, summary.is_share)}"


def count(summary: Summary) -> str:
    if summary.pass_fail and summary.value is not None:
        return f"{round(summary.value * summary.n):,}/{summary.n:,}"
    return f"{summary.n:,}"


def caveats(summary: Summary) -> str:
    counts = {
        "failed" if summary.worst is not None else "failed, left out": summary.n_failed,
        "not extracted": summary.n_not_extracted,
        "unscored": summary.n_unscored,
        "not applicable": summary.n_not_applicable,
    }
    return ", ".join(f"{rows:,} {what}" for what, rows in counts.items() if rows)


def score_table(result: RunResult) -> tuple[list[str], list[list[str]]]:
    """Headers and rows, metric by metric so that the figures to compare stand together."""
    order = list(dict.fromkeys(summary.metric for summary in result.summaries))
    rows = [
        [
            each.metric,
            each.target_id,
            number(each.value, each.is_share),
            interval(each),
            count(each),
            caveats(each),
        ]
        for each in sorted(result.summaries, key=lambda each: order.index(each.metric))
    ]
    width = 6 if any(row[-1] for row in rows) else 5
    return ["metric", "target", "score", "95% interval", "rows", "notes"][:width], [row[:width] for row in rows]


def slice_tables(result: RunResult) -> Iterator[tuple[list[str], list[list[str]]]]:
    """For each column that is sliced by, a table like the main one."""
    for column in dict.fromkeys(each.slice_by for each in result.slices):
        order = list(dict.fromkeys(each.metric for each in result.slices))
        figures = sorted(
            (each for each in result.slices if each.slice_by == column), key=lambda each: order.index(each.metric)
        )
        rows = [
            [
                each.metric,
                each.slice or "",
                each.target_id,
                number(each.value, each.is_share),
                interval(each),
                count(each),
            ]
            for each in figures
        ]
        yield ["metric", column or "", "target", "score", "95% interval", "rows"], rows


def closing_notes(run: Run) -> list[str]:
    if run.baseline_run_id is None:
        return run.notes
    changed = (
        f"Changed since: {'; '.join(run.changes[:12])}{'; …' * (len(run.changes) > 12)}"
        if run.changes
        else "The suite is unchanged."
    )
    return [*run.notes, f"The baseline is run {run.baseline_run_id}. {changed}"]


def heading(run: Run) -> str:
    parts = [f"{run.suite} v{run.version}", f"run {run.run_id}"]
    if run.parent_run_id:
        parts.append(f"from {run.parent_run_id}")
    if run.row_limit:
        parts.append(f"first {counted(run.row_limit, 'row')}")
    return " · ".join(parts)


def verdict(run: Run) -> str:
    return f"{VERDICTS[run.status]}: {run.reason}."


def target_notes(target: TargetInfo, result: RunResult) -> list[str]:
    notes = []
    if target.stopped:
        notes.append(f"Stopped early: {target.stopped}, then: evalyard resume {result.run.run_id}")
    if target.n_missing:
        notes.append(f"{target.n_missing:,} missing, with no output: {sample(target.missing_sample, target.n_missing)}")
    if target.n_unknown:
        ids = sample(target.unknown_sample, target.n_unknown)
        notes.append(f"{counted(target.n_unknown, 'unknown id')}, not in the dataset: {ids}")
    if target.n_error or target.n_skipped:
        parts = [counted(target.n_error, "error")] * bool(target.n_error)
        parts += [f"{target.n_skipped:,} skipped"] * bool(target.n_skipped)
        notes.append(f"{', '.join(parts)}: {'; '.join(target.common_errors)}")
    if target.n_cut_off:
        notes.append(f"{target.n_cut_off:,} cut off at the token limit and scored as they stand; raise max_tokens")
    if target.n_refused:
        notes.append(f"{counted(target.n_refused, 'refusal')}, scored as given")
    if target.n_filtered:
        notes.append(f"{target.n_filtered:,} stopped by a content filter, scored as given")
    for summary in result.summaries:
        if summary.target_id == target.target_id and summary.n_unscored:
            notes.append(f"{summary.n_unscored:,} unscored by {summary.metric}, most often: {summary.common_reason}")
    for each in result.pass_k:
        if each.target_id == target.target_id and each.k == target.repeats:
            some = f"{number(each.any_pass, True)} ({number(each.any_low, True)} to {number(each.any_high, True)})"
            every = f"{number(each.all_pass, True)} ({number(each.all_low, True)} to {number(each.all_high, True)})"
            notes.append(f"{each.metric}: pass@{each.k} {some}, pass^{each.k} {every}, on {counted(each.n, 'row')}")
    facts = [target.model] if target.model else []
    if target.repeats > 1:
        facts.append(f"{counted(target.n_rows, 'row')} × {target.repeats} repeats")
    if target.input_tokens is not None or target.output_tokens is not None:
        facts.append(f"{target.input_tokens or 0:,} tokens in, {target.output_tokens or 0:,} out")
    if target.latency_p50_ms is not None:
        facts.append(f"latency {target.latency_p50_ms:,.0f} ms median, {target.latency_p95_ms:,.0f} ms p95")
    if target.cost_usd is not None:
        facts.append(dollars(target.cost_usd))
    judging = [
        each.judge_cost_usd
        for each in result.summaries
        if each.target_id == target.target_id and each.judge_cost_usd is not None
    ]
    if judging:
        facts.append(f"judges {dollars(sum(judging))}")
    return [" · ".join(facts), *notes] if facts else notes


def sample(ids: list[str], total: int) -> str:
    return listing(ids) + (", …" if total > len(ids) else "")


def pair_names(comparison: Comparison) -> tuple[str, str]:
    if comparison.run_a == comparison.run_b:
        return comparison.target_a, comparison.target_b
    return f"{comparison.run_a}:{comparison.target_a}", f"{comparison.run_b}:{comparison.target_b}"


def pair_heading(comparison: Comparison) -> str:
    return "A = {}, B = {}".format(*pair_names(comparison))


def finding(comparison: Comparison) -> str:
    """One sentence: which is better, by how much, whether that is more than noise, and on how many rows."""
    each, share = comparison, comparison.is_share
    if each.diff is None or each.p_value is None or each.p_adjusted is None:
        return f"not compared: {each.reason}"
    lead = "no significant difference"
    if each.p_adjusted < ALPHA:
        a_leads, same = (each.diff > 0) == each.higher_is_better, each.target_a == each.target_b
        lead = f"{('A' if a_leads else 'B') if same else each.target_a if a_leads else each.target_b} is better"
    size = signed(each.diff, share) + (" points" if share else "")
    if each.ci_low is not None and each.ci_high is not None:
        size += f", 95% interval {signed(each.ci_low, share)} to {signed(each.ci_high, share)}"
    wins = "only" if each.test == "mcnemar" and each.higher_is_better else "better for"
    rows = f"{counted(each.a_better, 'row')} {wins} A, {each.b_better:,} {wins} B"
    return f"{lead}: {size}; {rows} ({p_pair(each.p_value, each.p_adjusted)})"


def finding_details(comparison: Comparison) -> list[str]:
    each = comparison
    wins = "only" if each.test == "mcnemar" and each.higher_is_better else "better for"
    details = [
        f"{wins} {side}: {sample(ids, rows)}"
        for side, ids, rows in (("A", each.a_sample, each.a_better), ("B", each.b_sample, each.b_better))
        if rows
    ]
    excludes_zero = each.ci_low is not None and each.ci_high is not None and each.ci_low * each.ci_high > 0
    if excludes_zero and (each.p_adjusted or 0) >= ALPHA:
        details.append("the interval leaves out 0, but it is approximate and uncorrected; the test decides")
    left_out = {
        "on one side only": each.n_unmatched,
        "with changed content": each.n_changed,
        "without a score on both sides": each.n_without_score,
    }
    if causes := [f"{rows:,} {cause}" for cause, rows in left_out.items() if rows]:
        details.append(f"{counted(each.n, 'row')} paired; left out: {', '.join(causes)}")
    if each.not_applicable_p is not None:
        rows = each.n + each.n_without_score
        a, b = (number(abstained / rows, True) for abstained in (each.not_applicable_a, each.not_applicable_b))
        details.append(f"not applicable: {a} of A's rows, {b} of B's ({p_text(each.not_applicable_p)})")
    return details
