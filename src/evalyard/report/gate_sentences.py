"""Gates and expectations as plain text."""

from evalyard.errors import counted, listing
from evalyard.records import Expectation, Gate, RunResult
from evalyard.report.sentences import VERDICTS, number, p_pair, sample, signed


def label(gate: Gate) -> str:
    return "Warning" if gate.status == "failed" and not gate.blocking else VERDICTS[gate.status]


def name(gate: Gate) -> str:
    return f"{gate.metric}{f' [{gate.slice}]' if gate.slice else ''} {gate.kind}"


def lines(gate: Gate, result: RunResult) -> list[str]:
    """A headline, then any details."""
    summary = next(each for each in result.summaries if (each.target_id, each.metric) == (gate.target_id, gate.metric))
    share = summary.is_share
    subject = f"{gate.target_id} {gate.metric}{f' [{gate.slice}]' if gate.slice else ''}"
    ending = (f": {gate.reason}" if gate.reason else "") + ("" if gate.blocking else " (not blocking)")
    if gate.kind == "threshold":
        # Show as many digits as it takes to tell a near miss from the threshold.
        digits = next((n for n in range(1, 7) if number(gate.value, share, n) != number(gate.threshold, share, n)), 1)
        return [
            f"{subject} is {number(gate.value, share, digits)}, needs {gate.operator} {number(gate.threshold, share, digits)}{ending}"
        ]
    if gate.value is None or gate.baseline_value is None:
        return [f"{subject} against the baseline{ending}"]
    points = " points" if share else ""
    change = signed(gate.value - gate.baseline_value, share) + points
    found = [
        f"{subject} is {number(gate.value, share)}, baseline {number(gate.baseline_value, share)} ({change}){ending}"
    ]
    if gate.p_value is not None and gate.p_adjusted is not None:
        errors = f" ({gate.n_lost_to_errors:,} to errors)" if gate.n_lost_to_errors else ""
        flips = f"{counted(gate.n_lost, 'row')} lost{errors}, {gate.n_gained:,} gained, {p_pair(gate.p_value, gate.p_adjusted)}"
        if gate.detectable:
            flips += f"; the smallest detectable drop is {signed(gate.detectable, share).lstrip('+')}{points}"
        elif summary.pass_fail:
            flips += "; too few rows to detect any drop, so add rows or set max_drift"
        found += [flips, *[f"lost: {sample(gate.lost_sample, gate.n_lost)}"] * bool(gate.n_lost)]
    if gate.n_left_out:
        found.append(
            f"compared on {counted(gate.n, 'row')}; {gate.n_left_out:,} are new, gone, changed or without a score"
        )
    return found


def expectation_line(each: Expectation) -> str:
    on = f" on {listing(each.columns)}" if each.columns else ""
    return f"{each.expectation}{on}: {each.finding}{'' if each.blocking else ' (not blocking)'}"
